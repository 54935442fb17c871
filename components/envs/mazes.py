"""The floor plans of D4RL's three ant mazes."""

from dataclasses import dataclass

import numpy as np

CELL = 4.0


@dataclass(frozen=True)
class Maze:
    """A floor plan, where `#` is a wall. Cell (row, column) is at (4·column − 4, 4·row − 4)."""

    plan: str
    goal: tuple[float, float]  # each episode adds U(0, 1) + U(0, 0.5) on both axes

    @property
    def walls(self) -> np.ndarray:
        return np.array([[cell == "#" for cell in row] for row in self.plan.split()])

    def blocks(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the positions [N, 2] that lie in a wall or outside the maze."""
        walls = self.walls
        column, row = np.rint(positions / CELL + 1).astype(int).T
        return walls[row.clip(0, len(walls) - 1), column.clip(0, walls.shape[1] - 1)]


MAZES = {
    "umaze": Maze(
        """
        #####
        #...#
        ###.#
        #...#
        #####
        """,
        goal=(0, 8),
    ),
    "medium": Maze(
        """
        ########
        #..##..#
        #..#...#
        ##...###
        #..#...#
        #.#..#.#
        #...#..#
        ########
        """,
        goal=(20, 20),
    ),
    "large": Maze(
        """
        ############
        #....#.....#
        #.##.#.#.#.#
        #......#...#
        #.####.###.#
        #..#.#.....#
        ##.#.#.#.###
        #..#...#...#
        ############
        """,
        goal=(32, 24),
    ),
}
