"""A tool's poses in time."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]
LEVEL_TOOL_WXYZ = (0.5, -0.5, 0.5, -0.5)  # UMI's tool frame, held level and pointing along world x
LOWEST_TOOL_M = 0.03  # Any lower and the fingers' own thickness is in the surface


def minimum_jerk(share: Any) -> Any:
    """From 0 to 1 as `share` goes from 0 to 1, at rest at both ends. It takes arrays and tensors alike."""
    return share**3 * (10 + share * (6 * share - 15))


def with_continuous_sign(quat: Floats) -> Floats:
    flips = np.cumsum((quat[1:] * quat[:-1]).sum(1) < 0) % 2
    return quat * np.r_[1, 1 - 2 * flips][:, None].astype(quat.dtype)


@dataclass(frozen=True)
class Episode:
    """In a z-up world whose z = 0 is the surface. Times start at 0 and increase; quaternions never flip sign."""

    times_s: Floats
    tool_pos_w: Floats
    tool_quat_w: Floats

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    def at(self, times_s: ArrayLike) -> tuple[Floats, Floats]:
        """Positions and wxyz quaternions, holding the first and last outside the episode."""
        times = np.clip(np.asarray(times_s, float), 0, self.duration_s)
        after = np.searchsorted(self.times_s, times).clip(1)
        share = ((times - self.times_s[after - 1]) / (self.times_s[after] - self.times_s[after - 1]))[:, None]
        pos, quat = ((1 - share) * rows[after - 1] + share * rows[after] for rows in (self.tool_pos_w, self.tool_quat_w))
        return pos, quat / np.linalg.norm(quat, axis=1, keepdims=True)

    def on_surface(self, height_m: float) -> "Episode":
        """Played on a surface this high, lifted clear of the floor if need be, and starting above the origin."""
        lift = max(height_m, LOWEST_TOOL_M - self.tool_pos_w[:, 2].min())
        return replace(self, tool_pos_w=self.tool_pos_w + np.r_[-self.tool_pos_w[0, :2], lift])

    def between(self, start_s: float, end_s: float) -> "Episode":
        first, last = np.searchsorted(self.times_s, [start_s, end_s])
        kept = slice(max(first - 1, 0), last + 1)
        return Episode(self.times_s[kept] - self.times_s[kept][0], self.tool_pos_w[kept], self.tool_quat_w[kept])

    def fingerprint(self) -> str:
        """Tells whether a controller has trained on this episode."""
        return hashlib.sha256(self.tool_pos_w.astype("<f4").tobytes()).hexdigest()[:12]
