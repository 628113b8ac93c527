"""What is wrong with a recording, or may be. An episode with an error is not trained on, played or converted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from umilegs.trajectories.episode import Episode, Floats, Severity, rotation
from umilegs.trajectories.poses import angle_between
from umilegs.trajectories.recording import QUATERNION_TOLERANCE, Recording, at_first

Fault = tuple[str, Severity, int | None, str]  # Kind, severity, frame and message

STEP_RANGE_S, MOST_DURATION_S = (2e-4, 0.9), 4 * 3600
MOST_USUAL_SPEED_M_S, MOST_SPEED_M_S, MOST_WIDTH_M, MOST_HEIGHT_SPAN_M = 4.0, 15.0, 0.3, 2.5
GAP_S = 0.15
JUMP_M, BAD_JUMP_M, HAND_ACCEL_M_S2 = 0.03, 0.1, 30.0
JUMP_RAD, HAND_SPIN_RAD_S = 0.25, 12.0


@dataclass
class Finding:
    episode: int | None
    """None if it holds for all."""
    kind: str
    severity: Severity
    frame: int | None
    message: str


def unit_faults(episode: Episode, steps_s: Floats, travel_m: Floats) -> Iterator[Fault]:
    step_s = np.median(steps_s)
    if not STEP_RANGE_S[0] < step_s < STEP_RANGE_S[1]:
        yield "units", "error", None, f"has frames {step_s:.4g} s apart. Pass --time-unit ms, us or ns, or the true --rate"
    elif (speed := np.quantile(travel_m, 0.75) / step_s) > MOST_USUAL_SPEED_M_S:
        yield "units", "error", None, f"often moves at {speed:.0f} m/s. If it is not in metres, pass --length-unit cm or mm"
    elif episode.times_s.max() > MOST_DURATION_S:
        yield "units", "error", None, f"lasts {episode.times_s.max():.0f} s, over the limit of {MOST_DURATION_S}. Split it"
    elif (height_m := abs(episode.tool_pos_w[:, 2]).min()) > 4 * MOST_HEIGHT_SPAN_M:
        yield "units", "error", None, f"stays {height_m:.0f} m from z = 0. If it is not in metres, pass --length-unit cm or mm"


def jump_faults(episode: Episode, steps_s: Floats, travel_m: Floats) -> Iterator[Fault]:
    """A jump is travel that neither the speed before it nor a hand's acceleration explains."""
    velocity = np.diff(episode.tool_pos_w, axis=0) / steps_s[:, None]
    brief_s = np.minimum(steps_s[1:], steps_s[:-1])
    lurch_m = np.r_[0, np.linalg.norm(np.diff(velocity, axis=0), axis=1) * brief_s - HAND_ACCEL_M_S2 * brief_s**2]
    excess_m = np.r_[0, np.maximum(lurch_m, travel_m - MOST_SPEED_M_S * steps_s)]
    if (jumps := excess_m > JUMP_M).any():
        frame, where = at_first(jumps & ~np.roll(jumps, 1))
        size_m = travel_m[jumps[1:] | np.roll(jumps[1:], -1)].max()
        severity: Severity = "error" if size_m > BAD_JUMP_M else "warning"
        yield "jump", severity, frame, f"jumps by up to {100 * size_m:.0f} cm {where}. Split it there"
    turn_rad = np.r_[0, angle_between(episode.tool_quat_w[1:], episode.tool_quat_w[:-1])]
    if (jumps := turn_rad > JUMP_RAD + HAND_SPIN_RAD_S * np.r_[0, steps_s]).any():
        frame, where = at_first(jumps)
        yield (
            "jump",
            "error",
            frame,
            f"turns by up to {np.degrees(turn_rad[jumps].max()):.0f} deg at once {where}. Split it there",
        )


def up_axis_faults(episode: Episode) -> Iterator[Fault]:
    """A hand holds a tool upright, between level and pointing down."""
    right, below, ahead = rotation(episode.tool_quat_w[:: 1 + len(episode.times_s) // 32]).as_matrix()[:, 2].T
    looks = {
        "is held upside down": below.mean() > 0.25,
        "lies on its side": abs(right).mean() > 0.8,
        "points at the ceiling": ahead.mean() > 0.8,
        f"spans over {MOST_HEIGHT_SPAN_M} m of height": np.ptp(episode.tool_pos_w[:, 2]) > MOST_HEIGHT_SPAN_M,
    }
    if look := next((look for look, holds in looks.items() if holds), None):
        yield "up axis", "warning", None, f"has a tool that {look}. If it was not so, pass --up y, or check --tool-axes"


def faults(episode: Episode) -> Iterator[Fault]:
    yield from episode.flaws
    steps_s = np.diff(episode.times_s)
    travel_m = np.linalg.norm(np.diff(episode.tool_pos_w, axis=0), axis=1)
    if (stalled := np.r_[False, steps_s <= 0]).any():
        frame, where = at_first(stalled)
        yield "time", "error", frame, f"has a time that does not increase {where}. Sort its frames, or split it there"
    if (bad := abs(np.linalg.norm(episode.tool_quat_w, axis=1) - 1) > QUATERNION_TOLERANCE).any():
        frame, where = at_first(bad)
        yield "quaternion", "error", frame, f"has a quaternion that is not of unit length {where}. Check its columns"
    else:
        yield from up_axis_faults(episode)
    if (widths_m := episode.width_m) is not None and not -0.01 < widths_m.min() <= widths_m.max() < MOST_WIDTH_M:
        span = f"{widths_m.min():.3g} to {widths_m.max():.3g}"
        yield "units", "error", None, f"has gripper widths from {span}. Save them in the unit of its positions"
    if episode.success is False:
        yield "failed attempt", "warning", None, "is labelled as a failed attempt"
    if stalled.any():
        return
    if wrong_units := list(unit_faults(episode, steps_s, travel_m)):
        yield from wrong_units
        return
    if (gaps := np.r_[False, steps_s > max(GAP_S, 2.5 * float(np.median(steps_s)))]).any():
        frame, where = at_first(gaps)
        yield "gap", "warning", frame, f"has a gap of up to {steps_s.max():.2f} s {where}, which is bridged by a straight line"
    if not bad.any():
        yield from jump_faults(episode, steps_s, travel_m)


def findings_in(recording: Recording) -> list[Finding]:
    episodes = recording.episodes
    findings = [Finding(number, *fault) for number, episode in enumerate(episodes) for fault in faults(episode)]
    for field, label in (("width_m", "gripper width"), ("task", "task text"), ("success", "success label")):
        lacking = [number for number, episode in enumerate(episodes) if getattr(episode, field) is None]
        if len(lacking) == len(episodes):
            findings.append(Finding(None, "missing label", "note", None, f"has no {label}"))
        else:
            findings += [Finding(n, "missing label", "warning", None, f"has no {label}, though others do") for n in lacking]
    return findings
