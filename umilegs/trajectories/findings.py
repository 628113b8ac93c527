"""What is wrong with a recording, or may be. An episode with an error is not trained on, played or converted."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from umilegs.trajectories.duplicates import originals
from umilegs.trajectories.episode import PICTURES, Episode, Floats, Severity
from umilegs.trajectories.formats.units import WIDTH_ADVICE
from umilegs.trajectories.poses import angle_between
from umilegs.trajectories.recording import QUATERNION_TOLERANCE, Recording, at_first

Fault = tuple[str, Severity, int | None, str]  # Kind, severity, frame and message

STEP_RANGE_S, MOST_DURATION_S = (2e-4, 0.9), 4 * 3600
MOST_USUAL_SPEED_M_S, MOST_SPEED_M_S, MOST_WIDTH_M, MOST_HEIGHT_SPAN_M = 4.0, 15.0, 0.3, 2.5
GAP_S = 0.15
JUMP_M, BAD_JUMP_M, HAND_ACCEL_M_S2 = 0.03, 0.1, 30.0
JUMP_RAD, HAND_SPIN_RAD_S = 0.25, 12.0
SPLIT_KINDS = ("jump", "gap", "time")
KINDS = (
    *SPLIT_KINDS,
    *("quaternion", "units", "up axis", "no motion", "dropped rows", "lost chunk", PICTURES),
    *("duplicate", "failed attempt", "missing label"),
)


@dataclass
class Finding:
    episode: int | None
    """None if it holds for all."""
    kind: str
    severity: Severity
    frame: int | None
    message: str


def rank(values: Floats, share: float) -> float:
    """A quantile without interpolation, at a tenth of NumPy's cost for one episode."""
    place = int(share * (len(values) - 1))
    return float(np.partition(values, place)[place])


def unit_faults(episode: Episode, steps_s: Floats, travel_m: Floats) -> Iterator[Fault]:
    step_s = rank(steps_s, 0.5)
    if not STEP_RANGE_S[0] < step_s < STEP_RANGE_S[1]:
        yield "units", "error", None, f"has frames {step_s:.4g} s apart. Pass --time-unit ms, us or ns, or the true --rate"
    elif (speed := rank(travel_m, 0.75) / step_s) > MOST_USUAL_SPEED_M_S:
        yield "units", "error", None, f"often moves at {speed:.0f} m/s. If it is not in metres, pass --length-unit cm or mm"
    elif episode.times_s.max() > MOST_DURATION_S:
        yield "units", "error", None, f"lasts {episode.times_s.max():.0f} s, over the limit of {MOST_DURATION_S}. Split it"
    elif (height_m := abs(episode.tool_pos_w[:, 2]).min()) > 4 * MOST_HEIGHT_SPAN_M:
        yield "units", "error", None, f"stays {height_m:.0f} m from z = 0. If it is not in metres, pass --length-unit cm or mm"


def shifts(episode: Episode, steps_s: Floats, travel_m: Floats) -> Floats:
    """Flags each frame that is reached by a jump: travel that neither the speed beside it nor a hand's acceleration explains."""
    velocity = np.diff(episode.tool_pos_w, axis=0) / steps_s[:, None]
    brief_s = np.minimum(steps_s[1:], steps_s[:-1])
    lurches = np.linalg.norm(np.diff(velocity, axis=0), axis=1) * brief_s - HAND_ACCEL_M_S2 * brief_s**2 > JUMP_M
    speeds_up = np.diff(travel_m / steps_s) >= 0  # Of the two steps around a lurch, the faster is the jump
    flags = np.zeros(len(episode.times_s), bool)
    flags[1:] = travel_m - MOST_SPEED_M_S * steps_s > JUMP_M
    flags[2:] |= lurches & speeds_up
    flags[1:-1] |= lurches & ~speeds_up
    return flags


def sudden_turns_rad(episode: Episode, steps_s: Floats) -> Floats:
    """By frame, and zero where a hand could have made the turn."""
    turn_rad = angle_between(episode.tool_quat_w[1:], episode.tool_quat_w[:-1])
    return np.concatenate([[0], turn_rad * (turn_rad > JUMP_RAD + HAND_SPIN_RAD_S * steps_s)])


def gaps(steps_s: Floats) -> Floats:
    return np.concatenate([[False], steps_s > max(GAP_S, 2.5 * rank(steps_s, 0.5))])


def breaks(episode: Episode, kinds: Collection[str]) -> list[int]:
    """Every frame before which there is a finding of these kinds, from SPLIT_KINDS."""
    steps_s = np.diff(episode.times_s)
    flags = np.r_[False, steps_s <= 0] & ("time" in kinds)
    if "gap" in kinds:
        flags |= gaps(steps_s)
    if "jump" in kinds:
        steps_s = np.where(steps_s > 0, steps_s, np.nan)  # Nothing can be said of a step back in time
        flags |= shifts(episode, steps_s, np.linalg.norm(np.diff(episode.tool_pos_w, axis=0), axis=1))
        flags |= sudden_turns_rad(episode, steps_s) > 0
    return np.flatnonzero(flags).tolist()


def split_advice(kind: str) -> str:
    return f"Split it there, with `umilegs data split --finding {kind}`"


def jump_faults(episode: Episode, steps_s: Floats, travel_m: Floats) -> Iterator[Fault]:
    if (jumps := shifts(episode, steps_s, travel_m)).any():
        frame, where = at_first(jumps)
        size_m = travel_m[jumps[1:]].max()
        severity: Severity = "error" if size_m > BAD_JUMP_M else "warning"
        yield "jump", severity, frame, f"jumps by up to {100 * size_m:.0f} cm {where}. {split_advice('jump')}"
    if (turns_rad := sudden_turns_rad(episode, steps_s)).any():
        frame, where = at_first(turns_rad)
        size_deg = np.degrees(turns_rad.max())
        yield "jump", "error", frame, f"turns by up to {size_deg:.0f} deg at once {where}. {split_advice('jump')}"


def faults(episode: Episode) -> Iterator[Fault]:
    yield from episode.flaws
    steps_s = np.diff(episode.times_s)
    travel_m = np.linalg.norm(np.diff(episode.tool_pos_w, axis=0), axis=1)
    if (stalled := np.concatenate([[False], steps_s <= 0])).any():
        frame, where = at_first(stalled)
        advice = split_advice("time") if (steps_s < 0).any() else "Its clock is too coarse, so pass the true --rate"
        yield "time", "error", frame, f"has a time that does not increase {where}. {advice}"
    if (bad := abs(np.linalg.norm(episode.tool_quat_w, axis=1) - 1) > QUATERNION_TOLERANCE).any():
        frame, where = at_first(bad)
        yield "quaternion", "error", frame, f"has a quaternion that is not of unit length {where}. Check its columns"
    widths_m = None if any(flaw.kind == "units" for flaw in episode.flaws) else episode.width_m  # Its reader has asked already
    if widths_m is not None and not -0.01 < widths_m.min() <= widths_m.max() < MOST_WIDTH_M:
        span = f"{widths_m.min():.3g} to {widths_m.max():.3g}"
        yield "units", "error", None, f"has gripper widths from {span}. {WIDTH_ADVICE}"
    if episode.success is False:
        yield "failed attempt", "warning", None, "is labelled as a failed attempt"
    if stalled.any():
        return
    if wrong_units := list(unit_faults(episode, steps_s, travel_m)):
        yield from wrong_units
        return
    if not travel_m.any() and (episode.tool_quat_w == episode.tool_quat_w[0]).all():
        # Without pictures, it may be a pose that someone wrote down for the robot to hold.
        yield "no motion", "error" if episode.images else "warning", None, "has no motion at all. Check that tracking was on"
    if (after_gap := gaps(steps_s)).any():
        frame, where = at_first(after_gap)
        yield "gap", "warning", frame, f"has a gap of up to {steps_s.max():.2f} s {where}, which is bridged by a straight line"
    if not bad.any():
        yield from jump_faults(episode, steps_s, travel_m)


def findings_in(recording: Recording) -> list[Finding]:
    episodes = recording.episodes
    findings = [Finding(number, *fault) for number, episode in enumerate(episodes) for fault in faults(episode)]
    findings += [
        Finding(number, "duplicate", "warning", None, f"is a duplicate of {recording.name(first)}")
        for number, first in enumerate(originals(episodes))
        if first != number
    ]
    for field, label in (("width_m", "gripper width"), ("task", "task text"), ("success", "success label")):
        lacking = [number for number, episode in enumerate(episodes) if getattr(episode, field) is None]
        if len(lacking) == len(episodes):
            findings.append(Finding(None, "missing label", "note", None, f"has no {label}"))
        else:
            findings += [Finding(n, "missing label", "warning", None, f"has no {label}, though others do") for n in lacking]
    return findings
