"""Random motions, and surroundings that are in their way."""

import functools
from collections.abc import Callable

import mujoco
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from umilegs.sim2real.runtime.sources import placed_at
from umilegs.trajectories import generator
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, OPEN_WIDTH_M, Episode, Floats, rotation, with_continuous_sign, wxyz

USUAL_TOOL_W = np.r_[0.65, 0, 0.39, LEVEL_TOOL_WXYZ]  # About where the standing robot holds it
FREE_CORNERS_W = np.array([(0.5, 0.32), (0.5, -0.32), (-0.45, 0.32), (-0.45, -0.32)])  # Round the lying robot
FIRST_S = 8.0  # As much of a motion as a run is likely to see


def as_episode(hand: Floats) -> Episode:
    turn = Rotation.from_euler("xyz", hand[:, 3:]) * rotation(LEVEL_TOOL_WXYZ)
    return Episode(generator.TIMES_S, hand[:, :3], with_continuous_sign(wxyz(turn)))


def wild(rng: Generator) -> Episode:
    """Any height and any attitude, at any speed."""
    start, spread = np.array([0, 0, 0.4, 0, 0.4, 0]), rng.uniform(0.3, 1) * np.array([1, 1, 0.7, 3, 2.5, 3])

    def moves(pose: Floats) -> list[generator.Move]:
        end = np.where(rng.random(6) < 0.6, start + spread * rng.uniform(-1, 1, 6), pose)
        return [generator.move(pose, end, rng.uniform(0.2, 1.2))]

    return as_episode(generator.played(start, moves))


def dash(rng: Generator) -> Episode:
    """A straight line or a spin, which may be faster than the legs."""
    run_s = generator.TIMES_S + np.expm1(-3 * generator.TIMES_S) / 3
    heading, speed_m_s, spin_rad_s = rng.uniform(-np.pi, np.pi), rng.uniform(0.1, 1.8), rng.uniform(-2.5, 2.5)
    rates = (
        [speed_m_s * np.cos(heading), speed_m_s * np.sin(heading), 0, 0, 0, 0] if rng.random() < 0.75 else [0] * 5 + [spin_rad_s]
    )
    return as_episode(np.array([0, 0, rng.uniform(0.1, 0.75), 0, 0.4, 0]) + np.outer(run_s, rates))


MOTIONS: dict[str, Callable[[Generator], Episode]] = {
    **{kind: functools.partial(generator.generate_episode, name=kind) for kind in generator.KINDS},
    "wild": wild,
    "dash": dash,
}
SURROUNDINGS = ("wall", "block", "table", "post", "threshold")


def obstacle(rng: Generator, kind: str, motion: Episode) -> Callable[[mujoco.MjSpec], object]:
    """Across the tool's path or the body's, and clear of where the robot lies."""
    path = placed_at(motion, USUAL_TOOL_W, OPEN_WIDTH_M)
    (tool_w,), _ = path.at([rng.uniform(1, FIRST_S)])
    met_w = tool_w[:2] - USUAL_TOOL_W[:2] * (rng.random() < 0.4 or kind == "threshold")
    heading = np.arctan2(met_w[1], met_w[0]) + rng.uniform(-0.6, 0.6)
    away_w = np.array([np.cos(heading), np.sin(heading)])
    face_m = max(met_w @ away_w - rng.uniform(0, 0.2), (FREE_CORNERS_W @ away_w).max())
    top_m = np.clip(tool_w[2] + rng.uniform(-0.1, 0.15), 0.1, 0.75)
    depth_m, width_m, bottom_m, top_m = {
        "wall": (0.3, 8, 0, 1.5),
        "block": (0.7, 1.2, 0, top_m),
        "table": (0.8, 1.4, max(top_m, 0.3) - 0.04, max(top_m, 0.3)),
        "post": (0.08, 0.08, 0, 1.5),
        "threshold": (0.12, 8, 0, rng.uniform(0.005, 0.06)),
    }[kind]
    centre_w = met_w + (face_m + depth_m / 2 - met_w @ away_w) * away_w
    box = {
        "pos": (*centre_w, (bottom_m + top_m) / 2),
        "size": (depth_m / 2, width_m / 2, (top_m - bottom_m) / 2),
        "quat": wxyz(Rotation.from_euler("z", heading)),
    }
    return lambda spec: spec.worldbody.add_geom(name=kind, type=mujoco.mjtGeom.mjGEOM_BOX, **box)
