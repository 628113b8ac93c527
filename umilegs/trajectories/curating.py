"""Choose, cut, relabel and join episodes. Each function returns a new recording, and changes no file."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from umilegs.errors import UserError
from umilegs.trajectories.episode import PICTURES, Episode
from umilegs.trajectories.findings import KINDS, SPLIT_KINDS, breaks, findings_in
from umilegs.trajectories.readers import merged
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.tracking import read_tracking

TIME_SLACK_S = 1e-6


def checked(recording: Recording, numbers: Iterable[int] | None) -> list[int]:
    """None stands for every episode."""
    count = len(recording.episodes)
    numbers = list(range(count) if numbers is None else numbers)
    if wrong := [number for number in numbers if not 0 <= number < count]:
        raise UserError(f"there is no episode {wrong[0]}. They are numbered from 0 to {count - 1}.")
    return numbers


def made_of(recording: Recording, parts: list[tuple[int, Episode]], notes: Iterable[str] = ()) -> Recording:
    """Each part keeps the name of the episode that it came from."""
    if not parts:
        raise UserError("that would leave no episodes. Choose others.")
    sources = [recording.sources[number] if recording.sources else f"was {number}" for number, _ in parts]
    return replace(recording, episodes=[episode for _, episode in parts], sources=sources, notes=[*recording.notes, *notes])


def with_findings(recording: Recording, kinds: Collection[str]) -> list[int]:
    """The episodes that have a finding of one of these kinds or severities. Of duplicates, the first is not among them."""
    if unknown := [kind for kind in kinds if kind not in (*KINDS, "error", "warning")]:
        raise UserError(f"there is no finding {unknown[0]!r}. Choose from: error, warning, {', '.join(KINDS)}.")
    found = (finding for finding in findings_in(recording) if finding.kind in kinds or finding.severity in kinds)
    return sorted({finding.episode for finding in found if finding.episode is not None})


def by_feasibility(recording: Recording, tracking: str | PathLike[str], *, feasible: bool) -> list[int]:
    """The episodes that the robot can do, or those that it cannot, by the .feasibility.npz of `umilegs data feasible`."""
    verdicts = read_tracking(Path(tracking), recording.episodes).feasible
    return [number for number, verdict in enumerate(verdicts) if verdict == feasible]


def select(recording: Recording, numbers: Iterable[int]) -> Recording:
    """Those episodes, in that order."""
    return made_of(recording, [(number, recording.episodes[number]) for number in dict.fromkeys(checked(recording, numbers))])


def drop(recording: Recording, numbers: Iterable[int]) -> Recording:
    dropped = set(checked(recording, numbers))
    return select(recording, (number for number in range(len(recording.episodes)) if number not in dropped))


def piece(episode: Episode, start: int, end: int) -> Episode:
    """A warning about a frame goes with that frame. A reader's error stays with every piece, since its extent is not known."""
    flaws = tuple(
        flaw._replace(frame=flaw.frame - start if is_inside else None) if flaw.frame is not None else flaw
        for flaw in episode.flaws
        for is_inside in [flaw.frame is None or start <= flaw.frame < end]
        if is_inside or flaw.severity == "error"
    )
    return replace(episode.frames(slice(start, end)), flaws=flaws)


def split(recording: Recording, frames: Mapping[int, Iterable[int]]) -> Recording:
    """Cuts each episode that `frames` names before each of those frames. A piece of one frame is no motion, and is dropped."""
    checked(recording, frames)
    parts, lone = [], 0
    for number, episode in enumerate(recording.episodes):
        cuts, length = sorted(set(frames.get(number, ()))), len(episode.times_s)
        if cuts and not 0 < cuts[0] <= cuts[-1] < length:
            raise UserError(f"{recording.name(number)} has frames 0 to {length - 1}. Split it after its first, and within it.")
        spans = list(itertools.pairwise([0, *cuts, length]))
        parts += [(number, piece(episode, start, end)) for start, end in spans if end - start > 1]
        lone += sum(end - start == 1 for start, end in spans)
    return made_of(recording, parts, [f"{lone:,} lone frame(s) between cuts are dropped."] * bool(lone))


def split_at_findings(
    recording: Recording, kinds: Collection[str] = SPLIT_KINDS, numbers: Iterable[int] | None = None
) -> Recording:
    """At every jump, gap or step back in time, and not only at the first, which is the one that a finding names."""
    if unknown := [kind for kind in kinds if kind not in SPLIT_KINDS]:
        raise UserError(f"a finding {unknown[0]!r} has no place to split at. Choose from: {', '.join(SPLIT_KINDS)}.")
    return split(recording, {number: breaks(recording.episodes[number], kinds) for number in checked(recording, numbers)})


def trim(recording: Recording, start_s: float, end_s: float, numbers: Iterable[int] | None = None) -> Recording:
    """Cuts that many seconds from the start and from the end."""
    episodes = list(recording.episodes)
    for number in set(checked(recording, numbers)) if start_s or end_s else ():
        times_s = episodes[number].times_s
        kept = np.flatnonzero((times_s >= start_s - TIME_SLACK_S) & (times_s <= times_s[-1] - end_s + TIME_SLACK_S))
        if len(kept) < 2:
            raise UserError(f"{recording.name(number)} lasts {times_s[-1]:.2f} s, so trimming leaves nothing. Trim less.")
        episodes[number] = piece(episodes[number], int(kept[0]), int(kept[-1]) + 1)
    return replace(recording, episodes=episodes)


def relabel(
    recording: Recording,
    numbers: Iterable[int] | None = None,
    *,
    task: str | None = None,
    success: bool | None = None,
    width_m: float | None = None,
) -> Recording:
    """Sets whichever are given. `width_m` states the width of a gripper that never moved, and replaces none that was recorded."""
    episodes = list(recording.episodes)
    for number in checked(recording, numbers):
        episode = episodes[number]
        if task is not None:
            episode = replace(episode, task=task or None, frame_tasks=None)
        if success is not None:
            episode = replace(episode, success=success)
        if width_m is not None and episode.width_m is None:
            episode = replace(episode, width_m=np.full(len(episode.times_s), width_m))
        episodes[number] = episode
    return replace(recording, episodes=episodes)


def without_pictures(recording: Recording) -> Recording:
    """And without the findings about them."""
    episodes = [
        replace(episode, images=None, other_images={}, flaws=tuple(flaw for flaw in episode.flaws if flaw.kind != PICTURES))
        for episode in recording.episodes
    ]
    return replace(recording, episodes=episodes)


def merge(recordings: Sequence[Recording], names: Sequence[str] | None = None) -> Recording:
    """One after another. Findings call each by its name."""
    return merged(list(recordings), list(names or (f"recording {number}" for number in range(len(recordings)))))
