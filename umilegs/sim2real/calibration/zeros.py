"""The legs' encoder zeros: those with which the feet stay put on a level floor, while the localiser sees the body squat and sway.

The arm's cannot be found in this way, since nothing but its own encoders sees where it is.
"""

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import LEG_JOINTS, LEGS
from umilegs.errors import UserError
from umilegs.sim2real.runtime.footing import CALVES
from umilegs.sim2real.runtime.kinematics import GRAVITY_M_S2, Kinematics, Posture
from umilegs.trajectories.episode import Floats

MIN_SQUAT_M = 0.06
MAX_RESIDUAL_M = 0.002
MAX_ZERO_RAD = 0.08
# Standard deviations, which weigh the fit's terms
FOOTHOLD_M, FLOOR_M = 0.001, 0.001
ZERO_RAD, MOUNT_RAD, MOUNT_M, GIVE_M_PER_N = 0.02, 0.01, 0.02, 1e-3
LEVEL, UP = np.array([1, 1, 0]), np.array([0, 0, 1])


def rolled_w(postures: list[Posture], to_world: Floats, radius_m: Floats) -> Floats:
    """How far each round foot has rolled. Shape (times, 4, 3)."""
    calves_w = to_world[:, None] @ np.array([posture.link_poses[CALVES, :3, :3] for posture in postures])
    turns_w = Rotation.from_matrix((calves_w @ calves_w[:1].mT).reshape(-1, 3, 3)).as_rotvec().reshape(-1, 4, 3)
    return np.asarray(radius_m[:, None] * np.cross(turns_w, UP))


def leg_zeros_rad(kinematics: Kinematics, base_poses_w: Floats, joint_pos: Floats, torque: Floats) -> Floats:
    """What each leg's encoder reads too much. The rows are evenly spaced in time, and the world is z-up."""
    to_world, base_w = base_poses_w[:, :3, :3], base_poses_w[:, None, :3, 3]
    if np.ptp(base_w[..., 2]) < MIN_SQUAT_M:
        raise UserError("the robot did not squat with its feet on the floor")
    postures = [kinematics.at(pose) for pose in joint_pos]
    feet_b, jacobians_t = (np.array([getattr(each, name) for each in postures]) for name in ("feet", "foot_jacobians_t"))
    forces_b = [
        posture.foot_forces((kinematics.torques(posture, GRAVITY_M_S2 * axes[2]) - applied)[LEGS])
        for posture, axes, applied in zip(postures, to_world, torque, strict=True)
    ]
    forces_w = np.array(forces_b) @ to_world.mT
    # A rubber foot gives with its load, and creeps under a sideways one. Either is as large as what is looked for.
    gives_w = np.stack([forces_w * LEVEL, forces_w * UP, forces_w.cumsum(0) * LEVEL / len(forces_w)], -1)
    rolls_w = rolled_w(postures, to_world, kinematics.foot_radius_m)
    sizes = np.repeat([ZERO_RAD, MOUNT_RAD, MOUNT_M, GIVE_M_PER_N], [LEG_JOINTS, 3, 3, 3])

    def footholds_w(unknowns: Floats) -> Floats:
        zeros_rad, mount_turn, mount_shift_m, give = np.split(unknowns * sizes, LEG_JOINTS + np.array([0, 3, 6]))
        true_feet_b = feet_b - np.vecmat(zeros_rad.reshape(4, 3), jacobians_t) + mount_shift_m
        true_to_world = to_world @ Rotation.from_rotvec(mount_turn).as_matrix()
        return np.asarray(base_w + true_feet_b @ true_to_world.mT - rolls_w + gives_w @ give)

    def misfits(unknowns: Floats) -> Floats:
        means_w = (places_w := footholds_w(unknowns)).mean(0)
        return np.r_[(places_w - means_w).ravel() / FOOTHOLD_M, (means_w[:, 2] - means_w[:, 2].mean()) / FLOOR_M, unknowns]

    unknowns = least_squares(misfits, np.zeros(len(sizes))).x
    zeros_rad = ZERO_RAD * unknowns[:LEG_JOINTS]
    if footholds_w(unknowns).std(0).mean() > MAX_RESIDUAL_M or abs(zeros_rad).max() > MAX_ZERO_RAD:
        raise UserError("the feet did not stay put. Wiggle on a hard, level floor with good grip")
    return np.asarray(zeros_rad)
