"""What stands in the robot's way, and when a played motion meets it."""

import itertools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.envs.robot import Robot
from umilegs.envs.robot_files import spec_of
from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.sim2real.point_cloud import VOXEL_M, columns_of, read_points
from umilegs.trajectories.episode import Floats, wxyz

SCENE_FORMAT, MOST_BOXES = 1, 60_000
TOP_M, LEG_M = 0.03, 0.05
ROBOT_REACH_M = 1.6  # Nothing further than this from the tool can be hit
Length = Annotated[float, msgspec.Meta(gt=0, le=100)]
Place = Annotated[float, msgspec.Meta(ge=-1e4, le=1e4)]


class Box(msgspec.Struct, forbid_unknown_fields=True):
    centre: tuple[Place, Place, Place]
    size: tuple[Length, Length, Length]
    yaw_deg: Place = 0
    name: str = "a box"


class Table(msgspec.Struct, forbid_unknown_fields=True):
    centre: tuple[Place, Place]
    size: tuple[Length, Length]
    height: Annotated[float, msgspec.Meta(gt=TOP_M, le=2)]
    yaw_deg: Place = 0

    def boxes(self) -> list[Box]:
        turn, leg_m = Rotation.from_euler("z", self.yaw_deg, degrees=True), self.height - TOP_M
        corners = [
            np.r_[np.multiply(sides, np.subtract(self.size, LEG_M) / 2), 0] for sides in itertools.product((-1, 1), repeat=2)
        ]
        legs = turn.apply(corners) + np.r_[self.centre, leg_m / 2]
        top = Box((*self.centre, self.height - TOP_M / 2), (*self.size, TOP_M), self.yaw_deg, "the table")
        return [top, *(Box(tuple(leg), (LEG_M, LEG_M, leg_m), self.yaw_deg, "a table leg") for leg in legs)]


class SceneFile(msgspec.Struct, forbid_unknown_fields=True):
    format: int = SCENE_FORMAT
    table: Table | None = None
    boxes: list[Box] = []


@dataclass
class Scene:
    """x and y are the recording's, and z is above the floor."""

    boxes: list[Box]
    table_height_m: float | None = None


def read_scene(path: Path) -> Scene:
    if path.suffix.lower() not in (".toml", ".json"):
        columns = columns_of(read_points(path))
        return Scene([Box((x, y, z), (VOXEL_M, VOXEL_M, height), 0, "the point cloud") for x, y, z, height in columns.tolist()])
    try:
        text = read_limited(path, 2**24).decode("utf-8-sig")
        stored = msgspec.convert(tomllib.loads(text) if path.suffix.lower() == ".toml" else msgspec.json.decode(text), SceneFile)
    except UserError:
        raise
    except ValueError as problem:
        raise UserError(f"{path}: {str(problem).replace('$.', '')}. docs/data.md shows a scene file.") from None
    if stored.format != SCENE_FORMAT:
        raise UserError(f"{path} has scene format {stored.format}, and this umilegs reads {SCENE_FORMAT}. Upgrade umilegs.")
    return Scene(stored.boxes + stored.table.boxes(), stored.table.height) if stored.table else Scene(stored.boxes)


class Obstacles:
    """MuJoCo's own collision test of the robot against a scene. The gripper is meant to touch things, so it is left out."""

    def __init__(self, robot: Robot, scene: Scene, tool_pos_w: Floats, margin_m: float) -> None:
        lowest, highest = tool_pos_w.min(0) - ROBOT_REACH_M, tool_pos_w.max(0) + ROBOT_REACH_M
        centres, sizes = (np.reshape([getattr(box, part) for box in scene.boxes], (-1, 3)) for part in ("centre", "size"))
        radii = np.linalg.norm(sizes, axis=1, keepdims=True) / 2
        self.boxes = list(itertools.compress(scene.boxes, ((centres + radii > lowest) & (centres - radii < highest)).all(1)))
        if len(self.boxes) > MOST_BOXES:
            raise UserError(
                f"the scene makes {len(self.boxes):,} boxes near the motion, over the limit of {MOST_BOXES:,}. Crop it."
            )
        spec = spec_of(robot.files)
        hand = spec.site("tool").parent.name
        for geom in spec.geoms:
            geom.contype, geom.conaffinity = int(geom.parent.name not in ("world", hand)), 0
        turns = {yaw: wxyz(Rotation.from_euler("z", yaw, degrees=True)) for yaw in {box.yaw_deg for box in self.boxes}}
        for box in self.boxes:
            shape = {"pos": box.centre, "size": np.divide(box.size, 2), "quat": turns[box.yaw_deg]}
            spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, contype=0, conaffinity=1, margin=margin_m, **shape)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)
        self.first_box = int(self.model.body_geomnum[0]) - len(self.boxes)

    def first_hit(self, qpos: Floats, within_m: float, every: int = 1) -> tuple[int, str] | None:
        """The tick at which the robot first comes within a distance, up to the margin, and what meets what."""
        model, data = self.model, self.data
        for tick in range(0, len(qpos), every):
            data.qpos = qpos[tick]
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon and data.contact.dist.min() < within_m:
                box, part = sorted(data.contact.geom[data.contact.dist.argmin()])
                return tick, f"{model.geom(part).name} hit {self.boxes[box - self.first_box].name}"
        return None
