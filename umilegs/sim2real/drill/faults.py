"""What can go wrong. Each fault takes a size from 0, the mildest, to 1."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.robot import ARM, ARM_JOINTS, LEG_JOINTS, TICK_S
from umilegs.sim2real.bridge.protocol import MOST_REPLY_BYTES
from umilegs.sim2real.drill.judge import FELL, PRESSED, STRUCK
from umilegs.sim2real.drill.scenario import Scenario
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.states import State
from umilegs.sim2real.samples import Samples
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.poses import as_matrix

Inject = Callable[[Scenario, float], object]
STUCK_N_M, STUCK_N_S_M, SHOVE_S = (300, 3000), 20.0, 0.1


@dataclass(frozen=True)
class Fault:
    inject: Inject
    ends: State
    """At size 1, on a strolling robot."""
    needs: str = ""
    """A `policy` on the bridge, or the `fixed` drill's own sockets, log and moment."""
    excuses: tuple[str, ...] = ()
    """What physics may leave no way out of."""


def between(size: float, least: float, most: float) -> float:
    return float(least + size * (most - least))


def level_direction(scenario: Scenario) -> Floats:
    heading = scenario.rng.uniform(-np.pi, np.pi)
    return np.array([np.cos(heading), np.sin(heading), 0])


def setting(part: str, name: str, value: object) -> Inject:
    def inject(scenario: Scenario, size: float) -> None:
        setattr(getattr(scenario, part, None) or getattr(scenario.world, part), name, value)

    return inject


def rewriting(change: Callable[[dict[str, Any]], dict[str, Any]]) -> Inject:
    def meddle(answer: bytes) -> list[bytes]:
        reply = msgspec.msgpack.decode(answer)
        return [msgspec.msgpack.encode(reply | change(reply))]

    return setting("relay", "meddle", meddle)


def shifted(metres: float) -> Inject:
    return rewriting(lambda reply: {"tool_poses": [[x + metres, *rest] for x, *rest in reply["tool_poses"]]})


def reorder(scenario: Scenario, size: float) -> None:
    held: list[bytes] = []

    def meddle(answer: bytes) -> list[bytes]:
        held.insert(0, answer)
        return [held.pop(0) for _ in range(3)] if len(held) == 3 else []

    scenario.relay.meddle, scenario.relay.delay_s = meddle, (0.02, 0.02)


def delay_chunks(scenario: Scenario, size: float) -> None:
    scenario.relay.delay_s = (between(size, 0.05, 0.8), between(size, 0.2, 0.9))


def knock_over(scenario: Scenario, size: float) -> None:
    scenario.robot.data.qvel[[1, 3]] += (3, -12)


def shove(scenario: Scenario, size: float) -> None:
    """Up to the 0.7 m/s that the controller is measured with."""
    robot = scenario.robot
    robot.data.xfrc_applied[1, :3] = (
        between(size, 0.1, 0.7) * robot.model.body_subtreemass[1] / SHOVE_S * level_direction(scenario)
    )
    scenario.later(SHOVE_S, lambda: robot.data.xfrc_applied[1].fill(0))


def pull_on_tool(scenario: Scenario, force_w: Callable[[], Floats]) -> None:
    robot = scenario.robot
    (force, moment), centre_w = robot.data.xfrc_applied[robot.tool_body].reshape(2, 3), robot.data.xipos[robot.tool_body]

    def pull() -> None:
        force[:] = force_w()
        mujoco.mju_cross(moment, robot.tool.xpos - centre_w, force)

    robot.before_step.append(pull)


def stick(scenario: Scenario, size: float) -> None:
    """A handle that does not give: a stiff spring to where the tool is now."""
    robot, stiffness = scenario.robot, between(size, *STUCK_N_M)
    anchor_w, last_w = robot.tool.xpos.copy(), robot.tool.xpos.copy()

    def force_w() -> Floats:
        speed_w, last_w[:] = (robot.tool.xpos - last_w) / robot.model.opt.timestep, robot.tool.xpos
        return np.asarray(stiffness * (anchor_w - robot.tool.xpos) - STUCK_N_S_M * speed_w)

    pull_on_tool(scenario, force_w)


def load(scenario: Scenario, size: float) -> None:
    """It is taken up over a second, and weighs nothing once it is set down."""
    robot, since_s = scenario.robot, scenario.robot.time_s
    weight_w = np.array([0, 0, -between(size, 3, 35)])
    pull_on_tool(scenario, lambda: weight_w * min(robot.time_s - since_s, 1) * min(max(robot.tool.xpos[2] / 0.05 - 1, 0), 1))


def make_slippery(scenario: Scenario, size: float) -> None:
    scenario.robot.model.geom_friction[:, 0] = between(size, 0.6, 0.1)


def crash(scenario: Scenario, size: float) -> None:
    with contextlib.suppress(ZeroDivisionError), contextlib.ExitStack() as running:
        running.push(scenario.loop)
        raise ZeroDivisionError


def silence(limb: str, least_s: float, most_s: float) -> Inject:
    def inject(scenario: Scenario, size: float) -> None:
        own = getattr(scenario.world, limb)
        own.is_silent, own.is_deaf = True, limb == "arm"
        scenario.later(between(size, least_s, most_s), lambda: vars(own).update(is_silent=False, is_deaf=False))

    return inject


def stall(scenario: Scenario, size: float) -> None:
    scenario.world.wait_until(scenario.loop.due_s + between(size, 0.03, 0.18))


def again_and_again(inject: Inject) -> Inject:
    def repeat(scenario: Scenario, size: float) -> None:
        inject(scenario, size)
        scenario.later(scenario.rng.uniform(0.3, 0.9), lambda: repeat(scenario, size))

    return repeat


def garble(scenario: Scenario, size: float) -> None:
    read = scenario.world.legs.read

    def garbled() -> Samples:
        samples = read().copy()
        samples["gyro"][scenario.rng.random(len(samples)) < between(size, 0.3, 1)] = np.nan
        return samples

    scenario.world.legs.read = garbled  # type: ignore[method-assign]


def cut_torque(scenario: Scenario, joints: int | slice) -> None:
    scenario.robot.model.actuator_forcerange[scenario.robot.motor_ids[joints]] = (-1e-9, 1e-9)


def cut_arm_power(scenario: Scenario, size: float) -> None:
    scenario.world.arm.is_frozen = True
    cut_torque(scenario, ARM)


def kill_arm_motor(scenario: Scenario, size: float) -> None:
    cut_torque(scenario, LEG_JOINTS + (2 if size == 1 else int(size * ARM_JOINTS)))


def kill_leg_motor(scenario: Scenario, size: float) -> None:
    cut_torque(scenario, min(int(size * LEG_JOINTS), LEG_JOINTS - 1))


def spoil_foot_sensors(scenario: Scenario, size: float) -> None:
    scenario.robot.foot_gain *= scenario.rng.choice([0, 0.3, 1, 3], 4)
    scenario.robot.foot_offset += scenario.rng.uniform(0, 100 * size, 4)


def freeze_pose(scenario: Scenario, size: float) -> None:
    scenario.world.localiser.frozen = scenario.world.localiser.last


def drop_poses(scenario: Scenario, size: float) -> None:
    freeze_pose(scenario, size)
    scenario.later(between(size, 0.2, 2.5), lambda: setattr(scenario.world.localiser, "frozen", None))


def move_world(scenario: Scenario, shift_w: Floats) -> None:
    scenario.world.localiser.from_world = scenario.world.localiser.from_world @ as_matrix(shift_w, Rotation.identity())


def jump(scenario: Scenario, size: float) -> None:
    direction = scenario.rng.normal(size=3)
    move_world(scenario, between(size**2, 0.02, 0.8) * direction / np.linalg.norm(direction))


def drift(scenario: Scenario, size: float) -> None:
    step_w = TICK_S * between(size**2, 0.01, 0.4) * level_direction(scenario)
    scenario.before_tick.append(lambda: move_world(scenario, step_w))


def drift_in_height(scenario: Scenario, size: float) -> None:
    step_w = TICK_S * np.array([0, 0, scenario.rng.choice([-1, 1]) * between(size, 0.001, 0.015)])
    scenario.before_tick.append(lambda: move_world(scenario, step_w))


def knock_mount(scenario: Scenario, size: float) -> None:
    axis, localiser = scenario.rng.normal(size=3), scenario.world.localiser
    turn = Rotation.from_rotvec(between(size**2, 0.03, 1.5) * axis / np.linalg.norm(axis))
    localiser.marker_in_base = localiser.marker_in_base @ as_matrix(0, turn)


def spoil_camera(is_black: bool) -> Inject:
    def inject(scenario: Scenario, size: float) -> None:
        scenario.loop.rig.camera = camera = Camera(0.0)
        picture = scenario.rng.integers(0, 10 if is_black else 256, (32, 32, 3), np.uint8)
        camera.pixels = len(picture)
        camera.put(picture, scenario.robot.time_s)
        scenario.before_tick.append(lambda: camera.put(picture, scenario.robot.time_s))

    return inject


LIMP_ARM = (STRUCK,)  # It falls where it will
FAULTS = {
    "operator-stop": Fault(
        setting("robot", "keys", 0xFFFF), State.DAMPED, "fixed", (FELL, STRUCK)
    ),  # With every other key down too
    "fall": Fault(knock_over, State.DAMPED, "fixed", (FELL, STRUCK, PRESSED)),
    "rival-writer": Fault(lambda s, _: setattr(s.loop.rig, "has_rival", lambda: True), State.DAMPED, "fixed"),
    "exception": Fault(crash, State.LYING, "fixed"),
    "terminated": Fault(lambda s, _: s.pilot.wind_down("the process got SIGTERM"), State.LYING),
    "stuck-tool": Fault(stick, State.HOLDING),
    "heavy-load": Fault(load, State.HOLDING),
    "shove": Fault(shove, State.HOLDING),
    "slippery-floor": Fault(make_slippery, State.LYING),
    "state-gap": Fault(silence("legs", 0.04, 0.18), State.TRACKING),
    "state-gaps": Fault(again_and_again(silence("legs", 0.04, 0.18)), State.LYING),
    "state-lost": Fault(silence("legs", 0.2, 60), State.LYING),
    "state-garbled": Fault(garble, State.LYING),
    "stall": Fault(stall, State.TRACKING),
    "overload": Fault(again_and_again(stall), State.LYING),
    "hot-motor": Fault(lambda s, _: s.robot.temperature_c.put(7, 82), State.LYING),
    "low-battery": Fault(setting("robot", "battery_percent", 7), State.LYING),
    "remote-lost": Fault(setting("robot", "has_remote", False), State.LYING),
    "foot-sensors": Fault(spoil_foot_sensors, State.TRACKING),
    "dead-leg-motor": Fault(kill_leg_motor, State.LYING, excuses=(FELL, STRUCK, PRESSED)),
    "dead-arm-motor": Fault(kill_arm_motor, State.STANDING, excuses=LIMP_ARM),
    "unpowered-arm": Fault(cut_arm_power, State.STANDING, excuses=LIMP_ARM),
    "arm-gap": Fault(silence("arm", 0.04, 0.15), State.TRACKING),
    "hung-arm": Fault(silence("arm", 0.3, 60), State.STANDING),
    "pose-dropout": Fault(drop_poses, State.HOLDING),
    "pose-frozen": Fault(freeze_pose, State.LYING),
    "pose-jump": Fault(jump, State.LYING),
    "pose-drift": Fault(drift, State.LYING),
    "height-drift": Fault(drift_in_height, State.TRACKING),
    "mount-knocked": Fault(knock_mount, State.LYING),
    "camera-frozen": Fault(spoil_camera(is_black=False), State.HOLDING),
    "camera-black": Fault(spoil_camera(is_black=True), State.HOLDING),
    "server-killed": Fault(lambda s, _: s.kill_server(), State.HOLDING, "fixed"),
    "server-restarted": Fault(lambda s, _: s.restart_server(), State.TRACKING, "fixed"),
    "wrong-key": Fault(lambda s, _: s.use_wrong_key(), State.HOLDING, "fixed"),
    "link-cut": Fault(lambda s, size: setattr(s.relay, "loss", between(size, 0.3, 1)), State.HOLDING, "policy"),
    "chunks-late": Fault(delay_chunks, State.HOLDING, "policy"),
    "chunks-duplicated": Fault(setting("relay", "meddle", lambda answer: [answer] * 3), State.TRACKING, "policy"),
    "chunks-reordered": Fault(reorder, State.TRACKING, "policy"),
    "chunks-non-finite": Fault(shifted(np.nan), State.HOLDING, "policy"),
    "chunks-far": Fault(lambda s, size: shifted(between(size**3, 0.05, 3))(s, size), State.HOLDING, "policy"),
    "chunks-oversized": Fault(rewriting(lambda _: {"padding": bytes(16 * MOST_REPLY_BYTES)}), State.HOLDING, "fixed"),
    "full-disk": Fault(lambda s, _: s.fill_disk(), State.HOLDING, "fixed"),
}
