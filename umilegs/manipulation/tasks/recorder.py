"""Demonstrations by the floating gripper. There is no quadruped in them."""

import contextlib

import numpy as np

from umilegs.manipulation.tasks.bodies import Floating, ticks
from umilegs.manipulation.tasks.catalogue import TASKS
from umilegs.manipulation.tasks.gripper import floating
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.simulation.rendering import Eye
from umilegs.sim2real.simulation.scenery import WRIST
from umilegs.trajectories.episode import Episode, with_continuous_sign
from umilegs.trajectories.images import as_jpeg
from umilegs.wbc.loading import USUAL_STANCE

RATE_HZ, TICKS_A_FRAME, RESTING_S, FOR_TRAINING = 25, 2, 0.5, 0


def demonstration(name: str, seed: int, number: int, pixels: int) -> tuple[Episode, list[bytes]]:
    """The episode without its pictures, and they as JPEGs, as the robot would send them."""
    rng = np.random.default_rng([FOR_TRAINING, seed, number])
    task = TASKS[name](spec := floating(), rng)
    body, rows, jpegs = Floating(spec.compile(), rng), [], []
    script = task.script(body.data, body.tool.latest)
    body.follow(Playback(script, is_placed=True), USUAL_STANCE)
    with contextlib.closing(Eye(body.model, pixels, pixels)) as eye:
        for tick in ticks(script.duration_s + RESTING_S):
            if tick % TICKS_A_FRAME == 0:
                rows.append(np.r_[body.tool.latest, body.width_m])
                jpegs.append(as_jpeg(eye.look(body.data, WRIST)))
            body.tick()
    for _ in ticks(2):
        body.tick()
    table, times_s = np.array(rows), np.arange(len(rows)) / RATE_HZ
    poses = (table[:, :3], with_continuous_sign(table[:, 3:7]))
    return Episode(times_s, *poses, table[:, 7], task=name, success=task.failure(body.data) is None), jpegs
