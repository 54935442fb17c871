"""Record a video of a simulator's first episode, with or without a screen."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from offbeat.components.errors import OffbeatError, SettingError, needs_extra
from offbeat.components.files import atomic
from offbeat.components.progress import progress_bar

MAX_FPS = 33  # frames are skipped to stay within this, so that the video plays in real time
OPENGL = (
    "MuJoCo draws with OpenGL. With no screen that needs EGL; on Debian or Ubuntu, run: "
    "apt install libegl1 libgl1-mesa-dri. Or install libosmesa6, and set MUJOCO_GL=osmesa."
)

AddFrame = Callable[[np.ndarray], None]


@contextmanager
def filming(env: gymnasium.Env[Any, Any], path: Path) -> Iterator[gymnasium.Env[Any, Any]]:
    """Yield `env` wrapped to record its first episode. It needs `render_mode="rgb_array"`."""
    write = {".mp4": _mp4, ".gif": _gif}.get(path.suffix.lower())
    if write is None:
        raise SettingError(f"A video's name must end in .mp4 or .gif, and {path} does not.")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")
    steps_per_second = Fraction(env.metadata.get("render_fps") or 30).limit_denominator(1000)
    stride = -(-steps_per_second // MAX_FPS)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        atomic(path) as partial,
        write(partial, steps_per_second / stride) as add_frame,
        progress_bar("Filming", "step", getattr(env.spec, "max_episode_steps", None)) as bar,
    ):
        yield _Camera(env, add_frame, stride, bar)


class _Camera(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(
        self, env: gymnasium.Env[Any, Any], add_frame: AddFrame, stride: int, bar: Any
    ) -> None:
        super().__init__(env)
        self._add_frame, self._stride, self._bar = add_frame, stride, bar
        self._steps, self._ended = 0, False

    def step(self, action: Any) -> Any:
        if not self._ended and self._steps % self._stride == 0:
            self._add_frame(self._frame())
        outcome = self.env.step(action)
        if not self._ended:
            self._steps, self._ended = self._steps + 1, outcome[2] or outcome[3]
            self._bar.update()
            if self._ended:
                self._add_frame(self._frame())
                self._bar.close()
        return outcome

    def _frame(self) -> np.ndarray:
        try:
            return np.ascontiguousarray(self.env.unwrapped.render(), np.uint8)
        except gymnasium.error.DependencyNotInstalled as error:
            with needs_extra("video"):
                raise ImportError(str(error).partition(", run")[0]) from None
        except Exception as error:  # OpenGL's bindings fail in many ways
            _release_viewer(error)
            fix = OPENGL if hasattr(self.env.unwrapped, "mujoco_renderer") else ""
            raise OffbeatError(
                f"The simulator could not draw ({type(error).__name__}: {error}). {fix}".strip()
            ) from None


def _release_viewer(error: Exception) -> None:
    """Free the half-built viewer that the traceback holds, silencing its destructor's error."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    traceback.clear_frames(error.__traceback__)
    sys.unraisablehook = hook


@contextmanager
def _mp4(path: Path, fps: Fraction) -> Iterator[AddFrame]:
    with needs_extra("video"):
        import av
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=fps)

        def add_frame(frame: np.ndarray) -> None:
            if not stream.codec_context.is_open:
                stream.height, stream.width = (side + side % 2 for side in frame.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

        yield add_frame
        container.mux(stream.encode())


@contextmanager
def _gif(path: Path, fps: Fraction) -> Iterator[AddFrame]:
    frames: list[Image.Image] = []
    yield lambda frame: frames.append(Image.fromarray(frame).quantize())
    duration = 10 * round(100 / fps)  # a GIF counts in hundredths of a second
    frames[0].save(path, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)
