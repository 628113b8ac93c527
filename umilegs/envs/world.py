"""All that is kept of one robot's episode from tick to tick."""

from torch import Tensor

from umilegs.envs.maths.record import Record, shaped
from umilegs.envs.motors import Motors
from umilegs.envs.physics.interface import Physique, RobotState
from umilegs.envs.randomise import Kicks
from umilegs.envs.sensors import Sensors
from umilegs.envs.targets import Script
from umilegs.envs.tool_loads import ToolLoads


class TaskState(Record):
    script: Script
    motors: Motors
    sensors: Sensors
    kicks: Kicks
    tool_loads: ToolLoads
    foot_pos_w: Tensor = shaped(4, 3)
    tool_pos_w: Tensor = shaped(3)


class World(Record):
    task: TaskState
    state: RobotState
    physique: Physique
