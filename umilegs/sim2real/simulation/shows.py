"""What the viewer shows: a simulated robot under the real runtime, or a run's log."""

import contextlib
from dataclasses import dataclass, field

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.runtime import SafetySettings
from umilegs.errors import UserError
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.plan import COMMITTED_S, History, Plan
from umilegs.sim2real.runtime.sources import Playback
from umilegs.sim2real.runtime.states import CONTROLLED, State
from umilegs.sim2real.simulation.scenery import furnished
from umilegs.sim2real.simulation.world import ready_loop, runtime_to_world
from umilegs.trajectories.episode import Episode, Floats, rotation, with_continuous_sign, wxyz
from umilegs.trajectories.formats.run_log import Log
from umilegs.trajectories.poses import as_row, from_row
from umilegs.wbc.loading import Controller

LIMITS = SafetySettings(target_speed_m_s=4, radius_m=100)
CHASE_M_S, CHASE_RAD_S, CHASE_EVERY_S = 0.45, 0.9, 0.1
SHOVE_N, SHOVE_S = 200, 0.06
RESUMING_S = 0.5


@dataclass
class Chase:
    """Heads for a goal at a walking pace, however far it is dragged."""

    goal_w: Floats = field(default_factory=lambda: np.zeros(7))

    def begin(self, now_s: float, plan: Plan, tool: History) -> None:
        if not self.goal_w.any():
            self.goal_w = plan.pose_at(now_s)

    def update(self, now_s: float, plan: Plan, tool: History) -> str | None:
        if now_s - plan.start_s > CHASE_EVERY_S:
            here_w = plan.pose_at(now_s + COMMITTED_S)
            times_s = np.linspace(0, 1.2, 13)
            shift = self.goal_w[:3] - here_w[:3]
            turn = (rotation(self.goal_w[3:]) * rotation(here_w[3:]).inv()).as_rotvec()
            needed_s = max(np.linalg.norm(shift) / CHASE_M_S, np.linalg.norm(turn) / CHASE_RAD_S, 0.4)
            shares = (times_s / needed_s).clip(max=1)[:, None]
            quat_w = with_continuous_sign(wxyz(Rotation.from_rotvec(shares * turn) * rotation(here_w[3:])))
            with contextlib.suppress(UserError):  # Out of reach, so the target stays
                plan.blend_in(now_s, now_s + COMMITTED_S, Episode(times_s, here_w[:3] + shares * shift, quat_w), 0.3)
        return None


class Simulation:
    """It plays the episode, or else chases `chase.goal_w`. All poses are in MuJoCo's world, but for that goal."""

    def __init__(self, controller: Controller, localiser: str, episode: Episode | None) -> None:
        self.model, self.chase = furnished(controller.description.robot).compile(), Chase()
        self.robot, self.loop = ready_loop(controller, localiser, 0, LIMITS, self.model)
        self.data = self.robot.data
        self.pilot = self.loop.pilot
        if self.pilot.state is not State.HOLDING:
            raise UserError(f"{controller.path} does not keep the robot standing: {self.loop.events[-1].text}.")
        self.from_runtime = runtime_to_world(self.robot, self.pilot)
        self._shoved_s = 0.0
        self.pilot.source = Playback(episode) if episode else self.chase
        self.loop.presses.append(Press.GO)
        self.step()

    @property
    def status(self) -> str:
        return self.loop.events[-1].text

    def step(self) -> bool:
        """Whether there is more to see."""
        pilot = self.pilot
        if pilot.state is State.HOLDING and pilot.source is self.chase and pilot.now_s - pilot.since_s > RESUMING_S:
            self.loop.presses.append(Press.GO)  # There is no operator to say so
        self.loop.tick()
        self.data.xfrc_applied *= self.robot.time_s < self._shoved_s + SHOVE_S - 1e-6
        if self.pilot.state in CONTROLLED:
            self.target_w = as_row(self.from_runtime @ from_row(self.pilot.plan.pose_at(self.pilot.now_s)))
        return self.pilot.state is State.TRACKING

    def drag_to(self, pose_w: Floats) -> None:
        self.chase.goal_w = as_row(np.linalg.inv(self.from_runtime) @ from_row(pose_w))

    def shove(self) -> None:
        direction = self.robot.rng.normal(size=2)
        self.data.xfrc_applied[1, :2] = SHOVE_N * direction / np.linalg.norm(direction)
        self._shoved_s = self.robot.time_s


class LoggedRun:
    """The stretch in which the controller was on, as the robot itself estimated it."""

    def __init__(self, log: Log) -> None:
        if not (ticks := [tick for tick in log.ticks if tick.target_pose_w and tick.base_pose_w]):
            raise UserError("the controller was never on in that run, so there is nothing to show.")
        self.model, self._ticks = furnished(log.header.robot).compile(), iter(ticks)
        self.data = mujoco.MjData(self.model)
        self._joints = [self.model.joint(name).qposadr[0] for name in log.header.joint_names]
        self.step()

    def step(self) -> bool:
        if tick := next(self._ticks, None):
            self.data.qpos[:7], self.data.qpos[self._joints] = tick.base_pose_w, tick.joint_pos
            self.target_w, self.status = np.array(tick.target_pose_w), tick.state
            mujoco.mj_forward(self.model, self.data)
        return tick is not None
