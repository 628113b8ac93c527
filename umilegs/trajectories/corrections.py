"""Applies what the user said about a recording: its rate, units, axes and tool."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import METRES, Reading
from umilegs.trajectories.axes import DIRECTIONS, each_arm, odd_look, tool_turn, upright_options, with_tool, world_turn
from umilegs.trajectories.episode import Episode, Flaw
from umilegs.trajectories.formats.units import MAX_WIDTH_M, width_scaling
from umilegs.trajectories.recording import Recording


def at_rate(episode: Episode, rate_hz: float) -> Episode:
    numbers = np.arange(len(episode.times_s)) if episode.frame_numbers is None else episode.frame_numbers
    times_s = (numbers - numbers[0]) / rate_hz
    return each_arm(episode, lambda arm: replace(arm, times_s=times_s))


def scaled(episode: Episode, metres: float) -> Episode:
    return each_arm(
        episode,
        lambda arm: replace(arm, tool_pos_w=metres * arm.tool_pos_w, take_ends=arm.take_ends and scaled(arm.take_ends, metres)),
    )


def corrected(episode: Episode, reading: Reading) -> Episode:
    if reading.rate:
        episode = at_rate(episode, reading.rate)
    if reading.length_unit:
        episode = scaled(episode, METRES[reading.length_unit])
    if reading.tool_axes or reading.camera_tilt or reading.tool_offset:
        tilt = Rotation.from_euler("x", reading.camera_tilt or 0, degrees=True)
        episode = with_tool(episode, tool_turn(reading.tool_axes or "umi") * tilt, reading.tool_offset)
    return episode.moved(world_turn(reading.up)) if reading.up not in (None, "z") else episode


def with_axis_flaws(episodes: list[Episode], stored: list[Episode], reading: Reading, is_phone: bool) -> list[Episode]:
    """The advice is worked out on the stored poses, so it replaces whatever options were given."""
    looks = [odd_look(episode) for episode in episodes]
    if not any(looks):
        return episodes
    odd = [episode for episode, look in zip(stored, looks, strict=True) if look]
    options = [] if is_phone else upright_options(odd, list(DIRECTIONS), METRES[reading.length_unit or "m"])
    advice = f"pass {'; or '.join(options)}" if options else f"check {'--camera-tilt' if is_phone else '--up'} and --tool-axes"
    advice += ", in place of the axes that were given" * bool(options and (reading.up or reading.tool_axes))
    flaws = {look: Flaw("up axis", "warning", None, f"has a tool that {look}. If it was not so, {advice}") for look in set(looks)}
    return [replace(e, flaws=(*e.flaws, flaws[look])) if look else e for e, look in zip(episodes, looks, strict=True)]


def with_poses_corrected(recording: Recording, reading: Reading, is_phone: bool) -> Recording:
    """A phone knows its units and which way is up, and its reader has already turned the tool."""
    notes = list(recording.notes)
    if is_phone:
        if reading.up or reading.length_unit:
            notes.append(f"--up and --length-unit are not applied to the {recording.format}, which has its own axes and units.")
        reading = Reading(rate=reading.rate, tool_offset=reading.tool_offset)
    episodes = [corrected(episode, reading) for episode in recording.episodes]
    return replace(recording, episodes=with_axis_flaws(episodes, recording.episodes, reading, is_phone), notes=notes)


def widths_span(recordings: list[Recording]) -> tuple[float, float] | None:
    arms = (arm for recording in recordings for e in recording.episodes for arm in (e, *e.other_arms.values()))
    ends = [(arm.width_m.min(), arm.width_m.max()) for arm in arms if arm.width_m is not None]
    return (float(np.min(ends)), float(np.max(ends))) if ends else None


def with_widths_scaled(recording: Recording, closed: float, metres: float, notes: list[str]) -> Recording:
    def change(arm: Episode) -> Episode:
        return arm if arm.width_m is None else replace(arm, width_m=((arm.width_m - closed) * metres).clip(0))

    episodes = recording.episodes if (closed, metres) == (0, 1) else [each_arm(e, change) for e in recording.episodes]
    return replace(recording, episodes=episodes, notes=recording.notes + notes)


def with_widths_in_metres(parts: list[Recording], reading: Reading) -> list[Recording]:
    """Files of one format are judged together, since a take whose gripper stays shut says nothing of the unit."""
    if not (reading.gripper_range or reading.width_unit or reading.length_unit):
        return parts
    formats = {part.format for part in parts}
    spans = {name: span for name in formats if (span := widths_span([part for part in parts if part.format == name]))}
    some_are_not_metres = any(most >= MAX_WIDTH_M for _, most in spans.values())
    scalings = {
        name: (0.0, 1.0, [f"The widths in the {name} are small enough to be metres already, and are left so."])
        if some_are_not_metres and most < MAX_WIDTH_M
        else width_scaling(least, most, reading)
        for name, (least, most) in spans.items()
    }
    return [with_widths_scaled(part, *scalings[part.format]) if part.format in scalings else part for part in parts]
