"""The tank's log as a plant's historian would export it: python examples/tank_historian.py FILE

It has timestamps, a gap after every hour of operation, a sensor that now and then fails, and no
episodes or rewards.
"""

import csv
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from tank import Tank, controller

START, HOURS = datetime(2024, 3, 4, 6, tzinfo=UTC), 300
FAILURE_RATE = 0.001


def export(path: Path) -> None:
    tank, noise, failures = Tank(), np.random.default_rng(0), np.random.default_rng(1)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["Timestamp", "Level", "Temperature", "Demand", "Valve", "Heater"])
        for hour in range(HOURS):
            observation, _ = tank.reset(seed=hour)
            for minute in range(60):
                time = START + timedelta(hours=4 * hour, minutes=minute)
                action = controller(observation, noise)
                cells = [f"{number:.6g}" for number in (*observation, *action)]
                if failures.random() < FAILURE_RATE:
                    cells[1] = "Bad"
                table.writerow([f"{time:%d/%m/%Y %H:%M}", *cells])
                observation, *_ = tank.step(action)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
