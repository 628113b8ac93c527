"""What the writers share. A data set has the same columns for every episode, and these functions make it so."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from umilegs.trajectories.episode import Episode, Field, Floats
from umilegs.trajectories.recording import umi_poses

ACTION, SOURCE_ACTION = "action", "source.action"
UNNAMED_ARM = "robot0"


def arms_of(episode: Episode) -> dict[str, Episode]:
    """The followed one first."""
    return {episode.arm or UNNAMED_ARM: episode} | episode.other_arms


def widths_or_nan(episode: Episode) -> Floats:
    return np.full(len(episode.times_s), np.nan) if episode.width_m is None else episode.width_m


def state_of(arm: Episode, with_width: bool) -> Floats:
    """Position, rotation vector and width."""
    return np.c_[umi_poses(arm), widths_or_nan(arm)] if with_width else umi_poses(arm)


def distinct_name(name: str, taken: set[str]) -> str:
    """One that is safe as a file's name, and is not yet in `taken`, which it joins."""
    name = re.sub(r"[^\w.-]|^\.|^$", "_", name)[:100]
    while name in taken:
        name = f"source.{name}"
    taken.add(name)
    return name


def every_name(episodes: list[Episode], names_of: Callable[[Episode], Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for episode in episodes for name in names_of(episode)))


def left_out(what: str, names: Iterable[str], reason: str) -> list[str]:
    """A note, unless there are no names."""
    return [f"{what} are left out, since {reason}: {listed}."] if (listed := ", ".join(names)) else []


def with_same_fields(episodes: list[Episode]) -> tuple[list[Episode], list[str]]:
    """An episode that lacks a field gets NaN or empty text."""
    examples, unlike, gapped = {}, [], []
    for name in every_name(episodes, lambda episode: episode.fields):
        present = [episode.fields[name] for episode in episodes if name in episode.fields]
        if len({(values.shape[1:], values.dtype.kind in "OSU", names) for values, names in present}) > 1:
            unlike.append(name)
            continue
        examples[name] = present[0]
        gapped += [name] * (len(present) < len(episodes))

    def filled(episode: Episode, name: str) -> Field:
        values, names = episode.fields.get(name, examples[name])
        is_text = values.dtype.kind in "OSU"
        if name not in episode.fields:
            return Field(np.full((len(episode.times_s), *values.shape[1:]), "" if is_text else np.float32("nan")), names)
        return Field(values.astype(str) if is_text else values, names)

    notes = left_out("These fields", unlike, "their columns differ between episodes")
    notes += [f"Some episodes lack these fields, and hold NaN or no text for them: {', '.join(gapped)}."] if gapped else []
    return [replace(episode, fields={name: filled(episode, name) for name in examples}) for episode in episodes], notes


def with_same_arms(episodes: list[Episode]) -> tuple[list[Episode], list[str]]:
    """The followed arms become one, whatever their names."""
    every = every_name(episodes, lambda episode: episode.other_arms)
    shared = [name for name in every if all(name in episode.other_arms for episode in episodes)]
    same = [replace(e, arm=episodes[0].arm, other_arms={name: e.other_arms[name] for name in shared}) for e in episodes]
    return same, left_out("These arms", (name for name in every if name not in shared), "some episodes lack them")


def with_same_cameras(episodes: list[Episode]) -> tuple[list[Episode], list[str]]:
    """The followed cameras become one, whatever their names."""
    every = every_name(episodes, lambda episode: episode.other_images)
    shared = [name for name in every if all(name in episode.other_images for episode in episodes)]
    followed = every_name(episodes, lambda episode: [episode.images.name] if episode.images else [])
    has_pictures = all(episode.images for episode in episodes)
    same = [
        replace(
            episode,
            images=replace(episode.images, name=followed[0]) if episode.images and has_pictures else None,
            other_images={name: episode.other_images[name] for name in shared},
        )
        for episode in episodes
    ]
    lost = followed * (not has_pictures) + [name for name in every if name not in shared]
    notes = left_out("Pictures", lost, "some episodes have none")
    if has_pictures and len(followed) > 1:
        notes.append(f"The cameras {', '.join(followed)} are stored as one, named {followed[0]}.")
    return same, notes
