"""Many robots doing the task under the controller, with the network left for the caller to supply."""

import torch
from tensordict import TensorDict
from torch import Tensor

from umilegs.configs.settings import Backend, Settings
from umilegs.envs.maths.kernel import Table, can_compile, for_every_robot
from umilegs.envs.maths.record import Record, joined
from umilegs.envs.motions import Motions
from umilegs.envs.physics.compiled import CompiledPhysics
from umilegs.envs.physics.interface import Ground, Physics, Physique, RobotState
from umilegs.envs.physics.mujoco_batch import MujocoPhysics
from umilegs.envs.robot import Robot
from umilegs.envs.task import Assignment, Outcome, Task
from umilegs.envs.world import TaskState, World
from umilegs.wbc.controller import Memory, WholeBodyController

ROWS: dict[str, type[Record]] = {"task": TaskState, "state": RobotState, "physique": Physique, "memory": Memory}


def make_physics(robot: Robot, backend: Backend, ground: Ground, robots: int, device: torch.device) -> Physics:
    if backend == "physx":
        from umilegs.envs.physics.physx import PhysxPhysics

        return PhysxPhysics(robot, robots, ground.has_bumps)
    if backend == "mujoco":
        return MujocoPhysics(robot, robots, ground)
    return CompiledPhysics(robot, device, ground)


class Fleet:
    """A tick is three kernels: from actions to motors, the physics, and from there to rewards and features."""

    def __init__(
        self, controller: WholeBodyController, settings: Settings, motions: Motions, robots: int, fused: bool = True
    ) -> None:
        robot, device = controller.robot, motions.table.device
        self.controller, self.settings, self.motions = controller, settings, motions
        self.task = Task(robot, settings.task, settings.reward, controller.preview_s, settings.controller.rugged)
        self.physics = make_physics(robot, settings.backend, self.task.ground, robots, device)
        fused = fused and can_compile(device)
        self._drive = for_every_robot(self._drive_one, device, fused)
        self._advance = for_every_robot(self._advance_one, device, fused, tables=1)
        self.assignments = torch.zeros(robots, Assignment.width(), device=device)
        self.rows = {name: torch.zeros(robots, kind.width(), device=device) for name, kind in ROWS.items()}

    def layout(self) -> str:
        return " ".join(kind.layout() for kind in ROWS.values())

    def restart(self) -> TensorDict:
        """Start every robot on its assignment."""
        self.rows = {name: torch.zeros_like(rows) for name, rows in self.rows.items()}
        return self._observe(self.rows["state"])[0]

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor]:
        """The actor's and the critic's next inputs, and packed outcomes."""
        rows = self.rows
        rows["task"], rows["memory"], drive = self._drive(rows["task"], rows["memory"], actions)
        return self._observe(self.physics.step(rows["state"], rows["physique"], drive))

    def _observe(self, state: Tensor) -> tuple[TensorDict, Tensor]:
        *rows, actor, critic, outcome = self._advance(self.motions.table, *self.rows.values(), state, self.assignments)
        self.rows = dict(zip(self.rows, rows, strict=True))
        return TensorDict(actor=actor, critic=critic, batch_size=[len(actor)]), outcome

    def _drive_one(self, task_row: Tensor, memory_row: Tensor, action: Tensor) -> tuple[Tensor, ...]:
        task, memory = TaskState.unpack(task_row), Memory.unpack(memory_row)
        memory = memory.where(task.sensors.stalled_s > 0, self.controller.act(memory, action))
        task, drive = self.task.drive(task, memory.command)
        return task.pack(), memory.pack(), drive.pack()

    def _advance_one(
        self,
        table: Tensor | Table,
        task: Tensor,
        previous: Tensor,
        physique: Tensor,
        memory: Tensor,
        state: Tensor,
        assignment: Tensor,
    ) -> tuple[Tensor, ...]:
        before = World(TaskState.unpack(task), RobotState.unpack(previous), Physique.unpack(physique))
        tick = self.task.advance(table, before, RobotState.unpack(state), Assignment.unpack(assignment))
        seen = self.controller.observe(torch.where(tick.ended, 0.0, memory), tick.readings)
        trotting = self.settings.reward.trotting * torch.where(tick.ended, 0.0, seen.memory.gait.trot)
        outcome: Outcome = tick.outcome.replace(reward=tick.outcome.reward * (1 - trotting))
        critic = joined(seen.features, tick.privileged.clamp(-self.controller.most_feature, self.controller.most_feature))
        world = tick.world
        return (
            world.task.pack(),
            world.state.pack(),
            world.physique.pack(),
            torch.where(world.task.sensors.stalled_s > 0, memory, seen.memory.pack()),
            seen.features,
            critic,
            outcome.pack(),
        )
