"""Which of MuJoCo's contacts end an episode."""

from collections.abc import Sequence

import mujoco

from umilegs.configs.robot import RobotConfig


def harmless_geoms(model: mujoco.MjModel, config: RobotConfig) -> list[bool]:
    return [model.body(body).name in config.may_touch for body in model.geom_bodyid]


def forbidden_contacts(harmless: Sequence[bool], data: mujoco.MjData) -> set[tuple[int, int]]:
    """Pairs of geoms that touch and may not."""
    return {(min(a, b), max(a, b)) for a, b in data.contact.geom.tolist() if not (harmless[a] and harmless[b])}


def in_words(model: mujoco.MjModel, pair: Sequence[int]) -> str:
    return " hit ".join(model.geom(geom).name for geom in sorted(pair, reverse=True))
