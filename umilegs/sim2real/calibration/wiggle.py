"""Everything that the log of a wiggle can tell."""

from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import ARM, LEGS
from umilegs.configs.runtime import LocaliserSettings, Mount
from umilegs.errors import UserError
from umilegs.sim2real.calibration import delays
from umilegs.sim2real.calibration.delays import Fit
from umilegs.sim2real.calibration.zeros import leg_zeros_rad
from umilegs.sim2real.localisers.locator import base_in_marker, to_z_up
from umilegs.sim2real.runtime.kinematics import Kinematics
from umilegs.sim2real.runtime.states import State
from umilegs.trajectories.episode import Floats, rotation, wxyz
from umilegs.trajectories.formats.run_log import Burst, Log, Picture, RawPose, Tick, column
from umilegs.trajectories.images import centre_square, decode_picture
from umilegs.trajectories.poses import as_matrix

LEAST_TICKS, LEAST_MESSAGES, MARGIN_S, FLOW_PIXELS = 400, 100, 0.6, 64
ZERO_SPACING_S = 0.04


@dataclass
class Findings:
    changes: dict[str, Any] = field(default_factory=dict)
    """To lay over a Calibration."""
    fits: dict[str, Fit] = field(default_factory=dict)
    unmeasured: dict[str, str] = field(default_factory=dict)
    is_simulated: bool = False

    def attempt(self, name: str, measure: Any, *arguments: Any) -> Fit | None:
        try:
            self.fits[name] = measure(*arguments)
        except UserError as problem:
            self.unmeasured[name] = str(problem)
        return self.fits.get(name)


def last_wiggle(log: Log) -> list[Tick]:
    ticks: list[Tick] = []
    for tick in reversed(log.ticks):
        if tick.state == State.WIGGLING:
            ticks.append(tick)
        elif ticks:
            break
    if len(ticks) < LEAST_TICKS:
        raise UserError("holds no whole wiggle. Make one with `umilegs run --wiggle`.")
    return ticks[::-1]


def find_mount(ticks: list[Tick], fixes: list[RawPose], into: dict[str, Any], kind: str) -> Fit:
    """Latency and rotation come from matching the IMU's turns, and the lever from where the legs put the base."""
    if len(fixes) < LEAST_MESSAGES:
        raise UserError("it sent too few poses")
    times_s = column(ticks, "time_s")
    arrivals_s = column(fixes, "time_s")
    poses = column(fixes, "pose")
    base_at = delays.smooth_turning(times_s, column(ticks, "imu_quat"))
    marker = rotation(poses[:, 3:])
    mean_base = base_at(times_s).mean()
    seen = (marker.mean().inv() * marker).as_rotvec()

    def matched(latency_s: float) -> tuple[Rotation, float]:
        felt = (mean_base.inv() * base_at(arrivals_s - latency_s)).as_rotvec()
        in_base, misfit = Rotation.align_vectors(felt - felt.mean(0), seen)
        return in_base, float(np.degrees(misfit / np.sqrt(seen.size)))

    fit = delays.best_delay(lambda latency_s: matched(latency_s)[1], delays.LONGEST_SENSOR_S, "deg")
    delays.require_explained(fit, np.degrees(seen), "its poses do not turn with the robot. Check the holder, or --localiser.body")
    in_base, base = matched(fit.delay_ms / 1000)[0], base_at(arrivals_s - fit.delay_ms / 1000)
    base_pos = delays.smoothed(times_s, column(ticks, "base_from_feet_w"))(arrivals_s - fit.delay_ms / 1000)
    swing = (base * in_base * marker.inv()).mean().apply(poses[:, :3]) - base_pos
    axes = base.as_matrix()
    lever_m = np.linalg.lstsq((axes - axes.mean(0)).reshape(-1, 3), (swing - swing.mean(0)).ravel())[0]
    if np.linalg.norm(lever_m) > 0.6:
        raise UserError(f"it seems to be {np.linalg.norm(lever_m):.1f} m from the base. Check that it streams metres")
    into[kind] = Mount(
        latency_ms=fit.delay_ms, position_m=tuple(lever_m.round(4).tolist()), quat_wxyz=tuple(wxyz(in_base).round(6).tolist())
    )
    return fit


def find_leg_zeros(log: Log, ticks: list[Tick], fixes: list[RawPose], mount: Mount) -> dict[str, float]:
    """The log's angles are already corrected by the zeros that the run had."""
    settings = msgspec.convert(log.header.settings["localiser"], LocaliserSettings)
    ticks_s, seen_s, poses = column(ticks, "time_s"), column(fixes, "time_s") - mount.latency_ms / 1000, column(fixes, "pose")
    times_s = np.arange(max(ticks_s[0], seen_s[0]), min(ticks_s[-1], seen_s[-1]), ZERO_SPACING_S)
    markers = as_matrix(delays.smoothed(seen_s, poses[:, :3])(times_s), delays.smooth_turning(seen_s, poses[:, 3:])(times_s))
    joint_pos, torque = (delays.smoothed(ticks_s, column(ticks, name))(times_s) for name in ("joint_pos", "torque"))
    base_poses_w = to_z_up(settings) @ markers @ base_in_marker(mount)
    zeros_rad = leg_zeros_rad(Kinematics(log.header.robot), base_poses_w, joint_pos, torque)
    earlier = log.header.calibration.get("joint_zero_rad", {})
    names = log.header.joint_names[LEGS]
    return {name: round(earlier.get(name, 0) + zero_rad, 4) for name, zero_rad in zip(names, zeros_rad.tolist(), strict=True)}


def find_camera_latency(log: Log, ticks: list[Tick], pictures: list[Picture]) -> Fit:
    if len(pictures) < LEAST_MESSAGES:
        raise UserError("the run had no camera")
    arrivals_s = column(pictures, "time_s") + log.header.calibration["camera_latency_ms"] / 1000
    grey = np.array([centre_square(decode_picture(picture.data), FLOW_PIXELS).mean(2) for picture in pictures])
    tool_poses = column(ticks, "tool_pose_w")
    tool_poses[:, :3] += column(ticks, "base_from_feet_w")
    return delays.camera_latency(arrivals_s, grey, column(ticks, "time_s"), tool_poses)


def calibrated(log: Log) -> Findings:
    ticks, found = last_wiggle(log), Findings(is_simulated=log.header.is_simulated)
    times_s, targets, joint_delay_ms = column(ticks, "time_s"), column(ticks, "joint_targets"), {}

    def during(kind: type, early_s: float = 0) -> list[Any]:
        return [message for message in log.messages[kind] if times_s[0] + MARGIN_S < message.time_s + early_s < times_s[-1]]

    for part, joints in (("legs", LEGS), ("arm", ARM)):
        rows: Floats = np.array([row for burst in during(Burst) if burst.part == part for row in burst.rows])
        if len(rows) < LEAST_MESSAGES:
            found.unmeasured[part] = "the log has too few samples"
            continue
        for number, name in enumerate(log.header.joint_names[joints]):
            commands, torque = targets[:, joints][:, number], rows[:, 1 + number]
            if fit := found.attempt(name, delays.joint_delay, times_s, commands, rows[:, 0], torque):
                joint_delay_ms[name] = fit.delay_ms
        if part == "arm":
            widths = (column(ticks, "target_width_m"), rows[:, 0], rows[:, -1])
            if fit := found.attempt("gripper", delays.gripper_delay, times_s, *widths):
                found.changes["gripper_delay_ms"] = fit.delay_ms
    if joint_delay_ms:
        found.changes["joint_delay_ms"] = joint_delay_ms
    kind = log.header.settings["localiser"]["kind"]
    if found.attempt(kind, find_mount, ticks, during(RawPose), found.changes, kind):
        try:
            found.changes["joint_zero_rad"] = find_leg_zeros(log, ticks, during(RawPose), found.changes[kind])
        except UserError as problem:
            found.unmeasured["the legs' zeros"] = str(problem)
    if fit := found.attempt(
        "camera", find_camera_latency, log, ticks, during(Picture, log.header.calibration["camera_latency_ms"] / 1000)
    ):
        found.changes["camera_latency_ms"] = fit.delay_ms
    return found
