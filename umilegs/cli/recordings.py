"""Recordings, as every command reads them."""

import argparse
import dataclasses
import re
import sys
from pathlib import Path

from umilegs.configs.reading import Reading
from umilegs.errors import UserError, printable
from umilegs.trajectories.episode import Episode
from umilegs.trajectories.readers import read_episode, read_sound, within_reach
from umilegs.trajectories.recording import Recording

STREAM_OPTION = re.compile(r"--(?=(arm|camera) )")


def reading_of(options: argparse.Namespace) -> Reading:
    return Reading(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Reading)})


def tell_notes(path: Path, recording: Recording) -> None:
    for note in recording.notes:
        print(printable(f"{path.name}: {note}"), file=sys.stderr)


def motions_in(options: argparse.Namespace) -> list[Episode]:
    """What --data holds, if it was given."""
    if options.data is None:
        return []
    recording = within_reach(read_sound(options.data, reading_of(options)))
    tell_notes(options.data, recording)
    return [episode.poses_only() for episode in recording.episodes]


def chosen_episode(path: Path, options: argparse.Namespace) -> Episode:
    """The one that --episode names, with heights above the floor."""
    prefix = "--data-" if options.command == "run" else "--"  # There, --arm and --camera are the robot's devices
    try:
        episode, recording = read_episode(path, reading_of(options), options.episode)
    except UserError as problem:
        raise UserError(STREAM_OPTION.sub(prefix, str(problem))) from None
    tell_notes(path, dataclasses.replace(recording, notes=[STREAM_OPTION.sub(prefix, note) for note in recording.notes]))
    return episode.moved(None, (0, 0, options.surface_height))
