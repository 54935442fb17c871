"""TorchRL's loggers, reopened so that a resumed run repeats no row."""

import importlib
import re
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrl.record.loggers import CSVLogger, Logger, TensorboardLogger, WandbLogger

from offbeat.components.errors import DataError, OffbeatError, SettingError, needs_extra
from offbeat.components.files import write_atomic

LOGGERS = ("csv", "tensorboard", "wandb")
ROW = re.compile(r"(\d{1,18}),-?(\d+(\.\d+)?(e[-+]\d+)?|inf|nan)")


def check_logger(kind: str | Logger) -> None:
    if isinstance(kind, Logger):
        return
    if kind not in LOGGERS:
        raise SettingError(f"logger must be one of {', '.join(LOGGERS)}, not {kind}.")
    if kind == "tensorboard":
        with needs_extra("tensorboard"):
            importlib.import_module("tensorboard")


class MetricLog:
    """Writes `metrics/scalars/<name>.csv` in a run's folder, and to TensorBoard or wandb too.

    Args:
        kind: one of `LOGGERS`, or the caller's TorchRL logger, which `close` leaves open.
        first_step: the step to resume from. Rows from it on are dropped, to be logged again.
    """

    def __init__(
        self, folder: Path | None, kind: str | Logger, first_step: int, config: Mapping[str, Any]
    ) -> None:
        self._external_loggers = [kind] if isinstance(kind, Logger) else []
        self._loggers: list[Logger] = []
        if folder is None:
            return
        for table in (folder / "metrics" / "scalars").rglob("*.csv"):
            _drop_rows(table, first_step)
        self._loggers.append(CSVLogger("metrics", str(folder)))
        if kind == "tensorboard":
            self._loggers.append(_ResumedTensorboard(folder, first_step))
        if kind == "wandb":
            self._loggers.append(_ResumedWandb(folder, first_step, config))

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        for logger in (*self._loggers, *self._external_loggers):
            logger.log_metrics(dict(metrics), step=step)
            logger.flush()

    def close(self) -> None:
        for logger in self._loggers:
            logger.close()


def read_metric(folder: Path, name: str) -> list[tuple[int, float]]:
    """Return a metric's (update, value) rows, skipping a last one that is still being written."""
    table = folder / "metrics" / "scalars" / f"{name}.csv"
    if not table.exists():
        return []
    try:
        *rows, _unfinished = table.read_text("ascii").split("\n")
        return [(int(step), float(value)) for step, value in (row.split(",") for row in rows)]
    except ValueError as error:
        raise DataError(f"{table} is damaged ({error}). Delete it to do without.") from None


def _drop_rows(table: Path, first_step: int) -> None:
    """Keep only the complete rows that come before `first_step`."""
    *rows, _unfinished = table.read_text("ascii", errors="replace").split("\n")
    valid = [row for row in rows if (match := ROW.fullmatch(row)) and int(match[1]) < first_step]
    write_atomic(table, "".join(f"{row}\n" for row in valid))


class _ResumedTensorboard(TensorboardLogger):
    def __init__(self, folder: Path, first_step: int) -> None:
        self._first_step = first_step
        if first_step == 0:
            shutil.rmtree(folder / "tensorboard", ignore_errors=True)
        super().__init__("tensorboard", str(folder))

    def _create_experiment(self) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(Path(self.log_dir, self.exp_name), purge_step=self._first_step)


class _ResumedWandb(WandbLogger):
    """A wandb logger that resumes its run. wandb cannot delete rows, so no step is sent twice.

    A run that starts again from step 0 may have other settings, so it gets a new id.
    """

    def __init__(self, folder: Path, first_step: int, config: Mapping[str, Any]) -> None:
        import wandb

        self._progress = folder / "wandb-run.txt"
        is_resumed = first_step > 0 and self._progress.exists()
        stored = self._progress.read_text("ascii", errors="replace") if is_resumed else ""
        match = re.fullmatch(r"(\w+) (\d+)", stored)
        run_id, last_step = match.groups() if match else (uuid.uuid4().hex, -1)
        self._last_step = int(last_step)
        try:
            super().__init__(
                "/".join(folder.resolve().parts[-2:]),
                save_dir=folder,
                id=run_id,
                project=wandb.env.get_project() or "offbeat",
                log_env_packages=False,
                config=dict(config),
            )
        except wandb.Error as error:
            raise OffbeatError(
                f"wandb did not start: {error} Run `wandb login`, set WANDB_MODE=offline, "
                "or choose logger=csv."
            ) from None

    def log_metrics(self, metrics: dict[str, float], step: int) -> None:
        if step > self._last_step:
            self.experiment.log(metrics, step=step, commit=True)
            write_atomic(self._progress, f"{self.id} {step}")
