"""Whether the feet do as they should. One that carries weight stays put, and the floor pushes it sideways only by friction."""

import numpy as np

from umilegs.configs.robot import LEG_JOINTS, TICK_S
from umilegs.sim2real.runtime.forces import LOADED_N, smoothed
from umilegs.sim2real.runtime.kinematics import Posture, placed
from umilegs.sim2real.runtime.proprioception import Proprioception
from umilegs.trajectories.episode import Floats

GAP_S = 2.5 * TICK_S  # In the sensors. For as long again after one, the feet's motion is unknown
REGAINING_STEP_S = 2.0  # After a gap, while the estimate recovers, its own feet may brush each other
FOOT_FRICTION = 0.8
STUB_N = 32.0  # Ordinary motion reaches 24
BRUSHING_M = 0.07  # Between the shins' centre lines
HOOKED_S = 0.6
CLIMBING_STRUGGLE_N, STRUGGLE_N, STRUGGLE_SMOOTHING_S = 45.0, 25.0, 0.6
THRESHOLD_M, THRESHOLD_N = 0.06, 65.0  # A foot that strikes from higher up, or harder, has met an obstacle
OBSTACLE_REMEMBERED_S = 3.0
STUB_SMOOTHING_S = 0.03
SLIP_SMOOTHING_S = 0.3
DRIFT_SMOOTHING_S = 0.7
CALVES = slice(3, 1 + LEG_JOINTS, 3)


def is_near_another_leg(posture: Posture) -> Floats:
    """At a quick pace a hind foot may clip the shin ahead of it, which is no obstacle."""
    points = np.linspace(posture.link_poses[CALVES, :3, 3], posture.feet, 5, axis=1)
    gaps_m = np.linalg.norm(points[:, None, :, None] - points[None, :, None, :], axis=-1).min((2, 3))
    return np.asarray((gaps_m + np.eye(4)).min(1) < BRUSHING_M)


class Footing:
    def __init__(self) -> None:
        self.may_step = self.climbs = False
        """Whether the robot can step over what its feet meet, and whether its targets ask it to. The tracker sets them."""
        self.steps_over = False
        """Whether a foot that strikes something is left to the controller, which finds each step that way."""
        self.stub_n = np.zeros(4)
        """The sideways force on each foot, beyond what friction can explain."""
        self.obstruction = np.zeros(4)
        """Over one, that foot has met something which the controller cannot step over."""
        self.is_hooked = np.zeros(4, bool)
        """Whether each has just struck something."""
        self.slip_m_s = 0.0
        self.drift_m_s = np.zeros(2)
        """The loaded feet's mean velocity in the localiser's world, of which `slip_m_s` is the mean size."""
        self._stubbed_s, self._footholds_w, self._loads_n = np.full(4, -np.inf), np.zeros((4, 2)), np.zeros(4)
        self._struggle_n, self._obstacle_s = np.zeros(4), -np.inf

    def update(self, now_s: float, elapsed_s: float, since_gap_s: float, body: Proprioception, base_pose_w: Floats) -> None:
        self._feel_strikes(now_s, since_gap_s, body)
        self._feel_slip(elapsed_s, since_gap_s, body, base_pose_w)

    def _feel_strikes(self, now_s: float, since_gap_s: float, body: Proprioception) -> None:
        on_feet_b = body.forces.on_feet_b
        sideways_n = np.hypot(*(on_feet_b @ body.to_level[:2].T).T)
        self.stub_n = smoothed(self.stub_n, sideways_n - FOOT_FRICTION * body.foot_loads_n, TICK_S, STUB_SMOOTHING_S)
        self.stub_n *= since_gap_s > REGAINING_STEP_S
        if self.stub_n.max() > STUB_N / 2:
            self.stub_n *= ~is_near_another_leg(body.posture)
        is_struck = self.stub_n > STUB_N
        self._stubbed_s[is_struck] = now_s
        self.is_hooked = now_s - self._stubbed_s < HOOKED_S
        self._struggle_n = smoothed(self._struggle_n, self.stub_n.clip(0), TICK_S, STRUGGLE_SMOOTHING_S)
        heights_m = body.soles_b @ body.up_b + body.height_m
        if (is_struck & ((heights_m > THRESHOLD_M) | (self.stub_n > THRESHOLD_N))).any():
            self._obstacle_s = now_s
        self.steps_over = self.climbs or (self.may_step and now_s - self._obstacle_s > OBSTACLE_REMEMBERED_S)
        if self.steps_over:
            self.obstruction = self._struggle_n / (CLIMBING_STRUGGLE_N if self.climbs else STRUGGLE_N)
        else:
            self.obstruction = self.stub_n / STUB_N

    def _feel_slip(self, elapsed_s: float, since_gap_s: float, body: Proprioception, base_pose_w: Floats) -> None:
        calves_up_b = body.posture.link_poses[CALVES, :3, 2]  # A round foot rolls, about a point further along its calf
        footholds_w = placed(base_pose_w, body.posture.feet - body.kinematics.foot_radius_m[:, None] * calves_up_b)[:, :2]
        loads_n = np.minimum(body.foot_loads_n, self._loads_n) * body.is_touching
        if (is_planted := loads_n > LOADED_N).any() and since_gap_s > GAP_S and elapsed_s > TICK_S / 2:
            speeds = (footholds_w - self._footholds_w)[is_planted] / elapsed_s
            shares = loads_n[is_planted] / loads_n[is_planted].sum()
            self.slip_m_s = smoothed(self.slip_m_s, float(shares @ np.hypot(*speeds.T)), elapsed_s, SLIP_SMOOTHING_S)
            self.drift_m_s = smoothed(self.drift_m_s, shares @ speeds, elapsed_s, DRIFT_SMOOTHING_S)
        self._footholds_w, self._loads_n = footholds_w, body.foot_loads_n
