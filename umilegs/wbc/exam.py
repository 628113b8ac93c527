"""Play whole episodes in the training simulator, with the actor's mean action."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.challenge import NO_CHALLENGE, Challenge
from umilegs.configs.layers import overridden
from umilegs.configs.paper import PaperSettings
from umilegs.configs.robot import TICK_S
from umilegs.configs.settings import Backend, Settings
from umilegs.envs.contacts import in_words
from umilegs.envs.course import on_course
from umilegs.envs.maths.algebra import quat_to_matrix
from umilegs.envs.maths.kernel import can_compile
from umilegs.envs.motions import Motions
from umilegs.envs.physics.interface import RobotState
from umilegs.envs.robot import Robot
from umilegs.envs.task import LOST_M, Assignment, Outcome
from umilegs.envs.terrain import Terrain
from umilegs.envs.tool_loads import GRAVITY_M_S2
from umilegs.trajectories.episode import SCORED_FROM_S, Episode
from umilegs.wbc.controller import WholeBodyController
from umilegs.wbc.figures import COLUMNS, LOST, TIPPED, Trial
from umilegs.wbc.fleet import Fleet
from umilegs.wbc.imported import ImportedController
from umilegs.wbc.loading import IMPORTED, Controller, Stance
from umilegs.wbc.networks import actor_of, stored_networks

CPU = torch.device("cpu")
TIPPED_COSINE = 0.5


def assign_exam(fleet: Fleet, own: Tensor, terrains: Tensor, roughness: float) -> Assignment:
    """Give each robot the whole of its `own` episode, on that episode's packed terrain. The result is a view, to add to."""
    assigned = Assignment.unpack(fleet.assignments)
    assigned.first_row[:], assigned.last_row[:] = fleet.motions.first_rows[own], fleet.motions.last_rows[own]
    assigned.is_exam[:], assigned.roughness[:] = 1, roughness
    for name, values in vars(Terrain.unpack(terrains[own])).items():
        getattr(assigned.terrain, name)[:] = values
    return assigned


class Exam:
    """The number of robots is fixed, since each new one means building the kernels again."""

    def __init__(self, controller: WholeBodyController, settings: Settings, networks: dict[str, Tensor], robots: int) -> None:
        self.controller, self.robot, self.settings = controller, controller.robot, settings
        self.robots = max(robots, 2)  # Dr.Jit would compile other kernels for one, which takes half a minute
        self.actor = actor_of(networks, controller.settings.activation)
        self._fleet: Fleet | None = None

    @classmethod
    def of(cls, controller: Controller, robots: int, backend: Backend | None = None, has_terrain: bool = False) -> Exam:
        """By default on the quickest back end."""
        robot = Robot(controller.description.robot)
        stored = controller.description.training.settings
        source = str(controller.path)
        settings = overridden(Settings(), {} if controller.is_imported else stored, source)
        settings = overridden(settings, {"backend": backend or ("compiled" if can_compile(CPU) else "mujoco")}, source)
        settings = overridden(settings, {"task": {"terrain_share": float(has_terrain), "uneven_share": 0}}, source)
        halves = (
            ImportedController(robot, overridden(PaperSettings(), stored[IMPORTED], source))
            if controller.is_imported
            else WholeBodyController(robot, settings.controller)
        )
        return cls(halves, settings, stored_networks(controller), robots)

    def play(
        self,
        episodes: list[Episode],
        seed: int,
        roughness: float = 0,
        stances: Sequence[Stance] = (),
        challenge: Challenge = NO_CHALLENGE,
    ) -> list[Trial]:
        """Roughness 0 is calm, under motion capture. With `stances`, each robot starts exactly in its own."""
        order = np.argsort([episode.duration_s for episode in episodes], kind="stable").tolist()
        trials: dict[int, Trial] = {}
        for start in range(0, len(order), self.robots):
            batch = order[start : start + self.robots]
            played = self._play_batch(
                [episodes[i] for i in batch], seed, roughness, [stances[i] for i in batch if stances], challenge
            )
            trials.update(zip(batch, played, strict=True))
        return [trials[number] for number in range(len(episodes))]

    @torch.no_grad()
    def _play_batch(
        self, episodes: list[Episode], seed: int, roughness: float, stances: list[Stance], challenge: Challenge
    ) -> list[Trial]:
        carried, terrains = zip(*(on_course(episode, challenge) for episode in episodes), strict=True)
        motions = Motions(list(carried), np.ones(len(episodes)), CPU)
        count = len(episodes)
        nq = self.robot.model.nq
        fleet = self._fleet = self._fleet or Fleet(self.controller, self.settings, motions, self.robots)
        fleet.motions = motions
        own = torch.arange(self.robots) % count
        assigned = assign_exam(fleet, own, torch.stack([terrain.pack() for terrain in terrains]), roughness)
        assigned.is_placed[:] = bool(stances)
        assigned.stance[:] = torch.tensor(stances)[own] if stances else 0
        assigned.load_n[:], assigned.drag_n[:] = GRAVITY_M_S2 * challenge.load_kg, challenge.drag_n
        torch.manual_seed(seed)
        observations = fleet.restart()

        # Each episode's ticks are kept beside its rows of the motion table.
        kept, ends = torch.zeros(len(motions.table), len(COLUMNS) + nq), motions.first_rows.clone()
        going, failures = torch.ones(count, dtype=torch.bool), {}
        for _ in range(int((SCORED_FROM_S + max(episode.duration_s for episode in episodes)) / TICK_S) + 3):
            before = fleet.rows["state"]
            observations, row = fleet.step(self.actor(observations["actor"]))
            outcome = Outcome.unpack(row[:count])
            for number in (going & (outcome.fell > 0)).nonzero()[:, 0].tolist():
                failures[number] = self._cause(
                    RobotState.unpack(before[number]), terrains[number], float(outcome.position_error_m[number])
                )
            scored, ended = going & (outcome.playing > 0), outcome.fell + outcome.timed_out > 0
            qpos = torch.where(ended[:, None], before[:count, :nq], fleet.rows["state"][:count, :nq])
            kept[ends[scored]] = torch.column_stack([*(getattr(outcome, column) for column in COLUMNS), qpos])[scored]
            ends, going = ends + scored, going & ~ended
            if not going.any():
                break
        return [
            Trial(rows[:, : len(COLUMNS)], failures.get(number), rows[:, len(COLUMNS) :])
            for number, rows in enumerate(kept[start:end].numpy() for start, end in zip(motions.first_rows, ends, strict=True))
        ]

    def _cause(self, state: RobotState, terrain: Terrain, error_m: float) -> str:
        """From the last state before the fall."""
        assert self._fleet is not None
        collisions, up_b = self._fleet.task.collisions, quat_to_matrix(state.base_quat_w)[2]
        if error_m >= LOST_M or up_b[2] < TIPPED_COSINE:
            return LOST if error_m >= LOST_M else TIPPED
        clearances_m = collisions.clearances(
            self.robot.link_poses_b(state.joint_pos), state.base_pos_w, quat_to_matrix(state.base_quat_w), terrain
        )
        return in_words(self.robot.model, collisions.contacts[clearances_m.argmin()])
