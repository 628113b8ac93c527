"""From a localiser's poses to the base's, in a world whose origin is on the floor under where the robot stood."""

from collections import deque

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.runtime import LocaliserSettings, Mount, SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.localisers.feed import Fix
from umilegs.sim2real.localisers.mount_check import MountCheck
from umilegs.trajectories.episode import Floats, rotation
from umilegs.trajectories.formats.phone import Y_UP_TO_WORLD
from umilegs.trajectories.poses import angle_between, as_matrix, as_row, from_row, heading_of, turn_of

ANCHORING_FIXES = 20
HEIGHT_DEADBAND_M, HEIGHT_CORRECTION_S = 0.003, 1.0  # Feet sink in by a few millimetres, and a phone's height drifts
MOST_TILT_MISMATCH_RAD, MOST_TURN_JUMP_RAD = np.radians(8), 0.35


def to_z_up(settings: LocaliserSettings) -> Floats:
    return as_matrix(0, Y_UP_TO_WORLD if settings.kind == "iphone" or settings.up == "y" else Rotation.identity())


def base_in_marker(mount: Mount) -> Floats:
    return np.linalg.inv(from_row([*mount.position_m, *mount.quat_wxyz]))


class Locator:
    def __init__(self, mount: Mount | None, settings: LocaliserSettings, limits: SafetySettings) -> None:
        self.mount, self.limits = mount, limits
        self.upright = to_z_up(settings)
        self.base_in_marker = base_in_marker(mount) if mount else np.eye(4)
        self.latency_s = mount.latency_ms / 1000 if mount else 0.0
        self.to_world, self.base_pose_w = np.eye(4), np.zeros(7)
        self.heard_s = -np.inf
        """When the last believed pose arrived. It was true `latency_s` earlier."""
        self.feed_problem, self._jump = "", ""
        self.is_trusted, self.mount_check = True, MountCheck()
        self._recent: deque[Fix] = deque(maxlen=ANCHORING_FIXES)
        self.miss_w = np.zeros(3)
        """How far a gap in the sensors has left the estimate from the localiser's poses."""

    @property
    def problem(self) -> str:
        return self._jump or self.feed_problem or "is silent"

    def age_s(self, now_s: float) -> float:
        """Of the newest pose, believed or not."""
        return now_s - self._recent[-1].time_s + self.latency_s if self._recent else np.inf

    def compare(self, now_s: float, height_m: float, up_b: Floats, fix: Fix | None) -> None:
        """With what the robot feels of itself, while its joints move it."""
        self.mount_check.felt.append((now_s, height_m, *up_b[:2]))
        if fix:
            base = self.upright @ from_row(fix.pose) @ self.base_in_marker
            self.mount_check.seen.append((fix.time_s, base[2, 3], *base[2, :2]))

    def note(self, fix: Fix) -> None:
        self._recent.append(fix)

    def anchor(self, now_s: float, imu_quat: Floats, base_height_m: float) -> None:
        """With the robot standing still."""
        if self.mount is None:
            raise UserError("the rigid body's mount is unknown. Run with --wiggle, then `umilegs calibrate` on that log")
        if len(self._recent) < ANCHORING_FIXES or now_s - self._recent[0].time_s > 1 + self.limits.pose_timeout_s:
            raise UserError(f"the localiser {self.feed_problem or 'is silent or not tracking. Check it, and --localiser.peer'}")
        poses = self.upright @ from_row([fix.pose for fix in self._recent]) @ self.base_in_marker
        base = as_matrix(np.median(poses[:, :3, 3], 0), turn_of(poses).mean())
        mismatch_rad = np.arccos(np.clip(base[2, :3] @ rotation(imu_quat).as_matrix()[2], -1, 1))
        if mismatch_rad > MOST_TILT_MISMATCH_RAD:
            raise UserError(
                f"the localiser and the IMU disagree on which way is up by {np.degrees(mismatch_rad):.0f} deg. "
                "Check --localiser.up, and calibrate the mount"
            )
        from_floor = np.linalg.inv(as_matrix(base[:3, 3] - (0, 0, base_height_m), Rotation.from_euler("z", heading_of(base))))
        self.to_world, self.base_pose_w = from_floor @ self.upright, as_row(from_floor @ base)
        self.heard_s, self._jump, self.miss_w, self.is_trusted = self._recent[-1].time_s, "", np.zeros(3), True

    def follow(self, fix: Fix, estimated_then_w: Floats, height_then_m: float, is_estimate_doubtful: bool) -> None:
        """Small jumps are the estimator's to absorb. Following a large one would walk the robot across the room.

        After a gap in the sensors it is the estimate that is wrong, so poses need only follow on from each other.
        """
        pose_w = as_row(self.to_world @ from_row(fix.pose) @ self.base_in_marker)
        miss_w, turn_rad = pose_w[:3] - estimated_then_w[:3], angle_between(pose_w[3:], estimated_then_w[3:])
        jump_m = max(float(np.linalg.norm(miss_w - self.miss_w)), abs(pose_w[2] - height_then_m))
        if jump_m > self.limits.pose_jump_m or turn_rad > MOST_TURN_JUMP_RAD:
            self._jump = f"jumped by {jump_m:.2f} m and {np.degrees(turn_rad):.0f} deg"
        elif fix.time_s > self.heard_s and self.is_trusted:
            too_high_m = pose_w[2] - height_then_m
            too_high_m -= np.clip(too_high_m, -HEIGHT_DEADBAND_M, HEIGHT_DEADBAND_M)
            self.to_world[2, 3] -= too_high_m * min(fix.time_s - self.heard_s, 0.1) / HEIGHT_CORRECTION_S
            self.base_pose_w, self.heard_s, self._jump = pose_w, fix.time_s, ""
            if is_estimate_doubtful or np.linalg.norm(miss_w) < np.linalg.norm(self.miss_w):
                self.miss_w = miss_w
