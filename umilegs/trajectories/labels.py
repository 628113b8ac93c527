"""What our zarr and pickle writers record beside the arrays, since those formats have no place for it."""

from dataclasses import replace
from typing import Any, Self

import msgspec
import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.recording import Forward

LABEL_FORMAT = 1


class EpisodeLabel(msgspec.Struct, omit_defaults=True):
    task: str | None
    success: bool | None
    has_width: bool
    task_changes: list[tuple[int, str]] = []
    """Each frame at which the text changes, from frame 0, and the new text."""

    @classmethod
    def of(cls, episode: Episode) -> EpisodeLabel:
        texts = [] if episode.frame_tasks is None else episode.frame_tasks.tolist()
        changes = [(frame, text or "") for frame, text in enumerate(texts) if frame == 0 or text != texts[frame - 1]]
        return cls(episode.task, episode.success, episode.width_m is not None, changes)

    def applied(self, episode: Episode) -> Episode:
        frame_tasks = None
        if self.task_changes:
            starts, texts = zip(*self.task_changes, strict=True)
            frames = np.arange(len(episode.times_s)) if episode.frame_numbers is None else episode.frame_numbers
            frame_tasks = np.array(texts, object)[np.searchsorted(starts, frames, "right") - 1]
        width_m = episode.width_m if self.has_width else None  # umilegs 0.1 stored an open gripper in their place
        return replace(episode, task=self.task, success=self.success, width_m=width_m, frame_tasks=frame_tasks)


class Frames(msgspec.Struct, kw_only=True):
    """The conventions of every file that we write."""

    format: int = LABEL_FORMAT
    forward: Forward
    units: str = "metres, radians, seconds"
    world: str = "z up, from the surface"
    tool: str = "z along the fingers, x right, y down"

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        if stored["format"] != LABEL_FORMAT:
            raise UserError(f"has label format {stored['format']}, and this umilegs reads {LABEL_FORMAT}. Upgrade umilegs")
        return msgspec.convert(stored, cls)


class Label(Frames, kw_only=True):
    rate_hz: float
    episodes: list[EpisodeLabel]
    names: dict[str, str] = {}
    """The own name of each arm, camera or field that is stored under another."""
    columns: dict[str, tuple[str, ...]] = {}
    arm: str | None = None
    """The one that the robot follows, as it is stored."""
    camera: str | None = None
    """The one that a policy sees, by its own name."""

    @classmethod
    def of(cls, episodes: list[Episode], rate_hz: float, forward: Forward, **others: Any) -> Label:
        return cls(rate_hz=rate_hz, forward=forward, episodes=list(map(EpisodeLabel.of, episodes)), **others)

    def applied(self, episodes: list[Episode]) -> list[Episode]:
        return [own.applied(episode) for episode, own in zip(episodes, self.episodes, strict=True)]
