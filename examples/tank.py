"""A small plant with real units, and a log of its controller: python examples/tank.py plant.csv

Cold water flows through a heated tank, from which a consumer draws a varying amount. The level
should stay at 120 cm and the temperature at 60 °C. Importing this file registers `Tank-v0`.
"""

import csv
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

LEVEL, TEMPERATURE, INLET = 120.0, 60.0, 15.0  # cm, °C, °C
LITRES_PER_CM, KJ_PER_LITRE_DEGREE = 2.0, 4.18


class Tank(gymnasium.Env[np.ndarray, np.ndarray]):
    """One step is a minute. The reward is minus the cost of being off target."""

    observation_space = Box(0, np.inf, (3,))  # level in cm, temperature in °C, demand in l/min
    action_space = Box(np.zeros(2, np.float32), np.array([100, 90_000], np.float32))  # valve %, W

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform([80, 45, 6], [160, 70, 16])
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        (level, temperature, demand), (valve, heater) = self.state, np.asarray(action, float)
        inflow = 0.25 * valve  # l/min
        heat = 0.06 * heater / KJ_PER_LITRE_DEGREE - inflow * (temperature - INLET)
        level = np.clip(level + (inflow - demand) / LITRES_PER_CM, 20, 220)
        temperature = min(temperature + heat / (LITRES_PER_CM * level), 100)
        demand = np.clip(demand + self.np_random.normal(0, 0.5), 4, 18)
        self.state = np.array([level, temperature, demand])
        cost = abs(level - LEVEL) / 4 + abs(temperature - TEMPERATURE)
        return self.state.astype(np.float32), -float(cost), False, False, {}


def controller(observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two weak proportional loops that ignore the demand, and an operator who meddles."""
    level, temperature, _ = observation
    valve = 45 + 0.8 * (LEVEL - level) + rng.normal(0, 20)
    heater = 35_000 + 1_500 * (TEMPERATURE - temperature) + rng.normal(0, 18_000)
    return np.array([np.clip(round(valve), 0, 100), np.clip(heater, 0, 90_000)])


def write_log(path: str, episodes: int = 300) -> None:
    env, rng = gymnasium.make("Tank-v0"), np.random.default_rng(0)
    observed = ["obs_1_level_cm", "obs_2_temperature_c", "obs_3_demand_lpm"]
    with open(path, "w", newline="") as file:  # noqa: PTH123
        table = csv.writer(file)
        table.writerow(["episode", "step", *observed, "action_1_valve", "action_2_watts", "reward"])
        for episode in range(episodes):
            observation, _ = env.reset(seed=episode)
            for step in range(60):
                action = controller(observation, rng)
                following, reward, *_ = env.step(action)
                numbers = (f"{number:.6g}" for number in (*observation, *action, reward))
                table.writerow([episode, step, *numbers])
                observation = following


gymnasium.register("Tank-v0", lambda **_: Tank(), max_episode_steps=60)

if __name__ == "__main__":
    write_log(sys.argv[1])
