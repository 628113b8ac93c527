"""All the motions of a run in one table, and which of them each robot practises next."""

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import MotionSettings
from umilegs.envs.maths.record import padded
from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode

MOST_ROWS = 2**24  # Rows are numbered in float32
STRETCH_ROWS = 50
SURFACES_PER_RUN = 64  # Few recordings are each laid at several heights


class Motions:
    """`table` holds a position and a quaternion for each tick of each episode. Difficulty is kept by one-second stretch."""

    def __init__(self, episodes: list[Episode], shares: np.ndarray, device: torch.device) -> None:
        lengths = np.array([int(episode.duration_s / TICK_S) + 2 for episode in episodes])
        if lengths.sum() > MOST_ROWS:
            raise UserError(f"a run holds at most {MOST_ROWS * TICK_S / 3600:.0f} hours of motion. Train on part of the data.")
        rows = [
            np.hstack(episode.at(np.arange(n) * TICK_S), dtype=np.float32) for episode, n in zip(episodes, lengths, strict=True)
        ]
        self.table = padded(torch.from_numpy(np.concatenate(rows))).to(device)
        self.last_rows = torch.tensor(np.cumsum(lengths) - 1, device=device)
        self.first_rows = self.last_rows - torch.tensor(lengths - 1, device=device)

        self.episode_of_row = torch.repeat_interleave(torch.tensor(lengths, device=device))
        stretch_starts = self.episode_of_row[::STRETCH_ROWS]
        self.even_weight = torch.tensor(shares, dtype=torch.float32, device=device)[stretch_starts]
        self.difficulty = torch.full_like(self.even_weight, 0.5)

    @classmethod
    def for_training(
        cls, generated: list[Episode], recorded: list[Episode], settings: MotionSettings, seed: int, device: torch.device
    ) -> Motions:
        laid = lay_on_surfaces(recorded, max(len(recorded), SURFACES_PER_RUN), settings.surface_height_m, seed)
        groups = [(generated, 1 - settings.recorded_share), (laid, settings.recorded_share)] if laid else [(generated, 1.0)]
        shares = [np.full(len(group), share / sum(episode.duration_s for episode in group)) for group, share in groups]
        return cls(generated + laid, np.concatenate(shares), device)

    def draw(self, robots: int, hard_share: float) -> tuple[Tensor, Tensor]:
        """First and last rows of an episode for each robot, starting up to two seconds before the stretch drawn."""
        hard = self.even_weight * self.difficulty
        weight = torch.lerp(self.even_weight / self.even_weight.sum(), hard / hard.sum(), hard_share)
        stretch_start = torch.multinomial(weight, robots, replacement=True) * STRETCH_ROWS
        episode = self.episode_of_row[stretch_start]
        run_up = torch.randint_like(stretch_start, 2 * STRETCH_ROWS)
        return torch.maximum(stretch_start - run_up, self.first_rows[episode]), self.last_rows[episode]

    def note(self, rows: Tensor, badness: Tensor) -> None:
        """Move the difficulty of the stretches just played toward how badly they went."""
        stretch = rows.flatten().long() // STRETCH_ROWS
        ticks, total = (
            torch.zeros_like(self.difficulty).index_add_(0, stretch, x.flatten()) for x in (torch.ones_like(badness), badness)
        )
        # The cap keeps motions that no robot could follow from taking over.
        self.difficulty = ((STRETCH_ROWS * 4 * self.difficulty + total) / (STRETCH_ROWS * 4 + ticks)).clamp(0.02, 1)


def lay_on_surfaces(episodes: list[Episode], count: int, heights_m: tuple[float, float], seed: int) -> list[Episode]:
    """`count` episodes, going round the list, each on a surface of random height."""
    heights = np.random.default_rng(seed).uniform(*heights_m, count if episodes else 0)
    return [episodes[i % len(episodes)].on_surface(height) for i, height in enumerate(heights)]
