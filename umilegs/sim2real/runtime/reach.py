"""The heights and attitudes at which the robot can hold its tool. Its legs take care of place and heading, given time."""

import numpy as np
from scipy.spatial import KDTree

from umilegs.configs.robot import ARM, ARM_JOINTS, LEG_JOINTS
from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.ground import LEVEL, Ground, steepest_grade
from umilegs.sim2real.runtime.kinematics import METRES_PER_RADIAN, WRIST_LINK, Kinematics, placed
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import as_matrix, pointing_heading, to_axes
from umilegs.wbc.loading import Description

SAMPLES = 40_000
# The controller walks until the wrist is about this near its usual reach, and the tool's heading this near the arm's.
WRIST_SLACK_M, HEADING_SLACK_RAD = 0.15, 0.5
CROUCH_M, RISE_M = 0.1, 0.03
SPACING_S = 0.05
SUSTAINED_S = 0.6
ARM_ALONE_M = 0.1
WALKING_FROM_M = 0.4  # Of the tool's travel. Until then, the legs may have stayed where they were
TRIED_HEIGHTS_M = np.array([[0.15], [0.45], [0.75]])  # Over ground of unknown height
TOLERANCE_RAD = 0.33  # What tilting the body adds, and the samples' spacing


def coordinates(tool_poses_w: Floats) -> Floats:
    """The vertical in the tool's frame, and the height."""
    return np.asarray(tool_poses_w[:, 2] / (1, 1, 1, METRES_PER_RADIAN))


class Reach:
    def __init__(self, description: Description, kinematics: Kinematics) -> None:
        self.max_grade = steepest_grade(description.claims)
        config, rng = description.robot.config, np.random.default_rng(0)
        upper = [
            min(each, config.ik_upper.get(name, each))
            for name, each in zip(description.joint_names, description.upper, strict=True)
        ]
        arm_pos = rng.uniform(description.lower[ARM], upper[ARM], (SAMPLES, ARM_JOINTS))
        arm_pos[:, 0] = description.default_pose[LEG_JOINTS]
        links = kinematics.arm_poses(arm_pos)
        wrists_b, tools_b = links[:, WRIST_LINK - 1 - LEG_JOINTS, :3, 3], links[:, -1] @ kinematics.tool_in_hand
        is_usual = abs(wrists_b[:, 0] - config.wrist_reach_m) < WRIST_SLACK_M
        tools_b = tools_b[is_usual & (abs(pointing_heading(tools_b)) < HEADING_SLACK_RAD)]
        usual = kinematics.at(np.array(description.default_pose))
        standing_m = -usual.feet[:, 2].mean()
        tools_b[:, 2, 3] += standing_m + rng.uniform(-CROUCH_M, RISE_M, len(tools_b))
        self._wrist_in_tool = placed(np.linalg.inv(usual.tool_pose), usual.link_poses[WRIST_LINK, :3, 3])
        self._tree = KDTree(coordinates(tools_b))

    def ground_span_m(self, path_w: Floats, ground: Ground = LEVEL) -> tuple[Floats, Floats]:
        """The lowest and the highest that the robot may stand along a path, which may lead over ground that it has not met."""
        travel_m = np.maximum.accumulate(np.linalg.norm((path_w - path_w[0])[:, :2], axis=1))
        unseen_m = self.max_grade * (travel_m - WALKING_FROM_M).clip(0)
        lowest_m, highest_m = ground.span_m(path_w)
        return lowest_m - unseen_m, highest_m + unseen_m

    def beyond_rad(self, tool_poses_w: Floats, ground: Ground = LEVEL) -> Floats:
        """How far each pose of a path is out of reach, with METRES_PER_RADIAN of height counting as a radian."""
        (lowest_m, highest_m), heights_m = self.ground_span_m(tool_poses_w[:, :3, 3], ground), tool_poses_w[:, 2, 3]
        tried_m = TRIED_HEIGHTS_M if (lowest_m < highest_m).any() else TRIED_HEIGHTS_M[:1]
        poses = np.tile(tool_poses_w, (len(tried_m), 1, 1))
        poses[:, 2, 3] = tried_m.clip(heights_m - highest_m, heights_m - lowest_m).ravel()
        distances_rad = np.reshape(self._tree.query(coordinates(poses))[0], (len(tried_m), -1)).min(0)
        return np.asarray(distances_rad - TOLERANCE_RAD).clip(0)

    def require(
        self, pos_w: Floats, quat_w: Floats, limits: SafetySettings, ground: Ground = LEVEL, may_start_beyond: bool = False
    ) -> None:
        """The poses are SPACING_S apart."""
        poses_w = as_matrix(pos_w, to_axes(quat_w))
        beyond_rad = self.beyond_rad(poses_w, ground)
        if beyond_rad.max() > (beyond_rad[0] + 1e-3 if may_start_beyond else 0):
            height_m = pos_w[beyond_rad.argmax(), 2] - ground.height_m
            raise UserError(f"asks for an attitude that the arm cannot reach at a height of {height_m:.2f} m")
        if not (span := min(round(SUSTAINED_S / SPACING_S), len(pos_w) - 1)):
            return
        wrists_w = placed(poses_w, self._wrist_in_tool) @ (1, 1j, 0)
        moves = (wrists_w[span:] - wrists_w[:-span]) * np.exp(-1j * pointing_heading(poses_w[span // 2 :][: len(pos_w) - span]))
        speed_m_s = (np.hypot(moves.real.clip(max=0), moves.imag).max() - ARM_ALONE_M) / (span * SPACING_S)
        if speed_m_s > limits.retreat_speed_m_s:
            raise UserError(f"needs {speed_m_s:.1f} m/s of the legs backward or sideways, over safety.retreat_speed_m_s")
