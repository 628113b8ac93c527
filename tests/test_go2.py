"""The Go2's messages, and its driver against a scripted robot and the simulated one."""

import contextlib
import random
import struct
import threading
import time

import numpy as np
import pytest

from umilegs.errors import UserError
from umilegs.sim2real.drivers import dds, go2_services
from umilegs.sim2real.drivers import go2 as driver
from umilegs.sim2real.drivers import go2_messages as go2
from umilegs.sim2real.drivers.go2_states import StateDecoder
from umilegs.sim2real.samples import Command
from umilegs.sim2real.simulation.localiser import MARKERS, SIMULATED_CALIBRATION, SimulatedLocaliser
from umilegs.sim2real.simulation.senders import free_port
from umilegs.sim2real.simulation.served import ServedRobot
from umilegs.sim2real.simulation.world import lying_robot
from umilegs.wbc.loading import load_controller

needs_dds = pytest.mark.needs("dds")
STANDING_CALF_RAD, LYING_CALF_RAD = -1.5, -2.7
DAMPING = Command(np.zeros(12), np.zeros(12), np.ones(12), 0)


def states_at(ticks, **fields):
    states = np.zeros(len(ticks), go2.LOW_STATE)
    states["tick"] = np.array(ticks) % 2**32
    for name, values in fields.items():
        states[name] = values
    states["crc"] = go2.crcs(states)
    return states


class ScriptedGo2(threading.Thread):
    """Stands in sport mode, and notes the calls that it gets."""

    def __init__(self, domain):
        super().__init__()
        self.domain, self.calls, self.is_done = domain, [], False
        self.mode_reply, self.calf_rad = '{"form": "0", "name": "normal"}', STANDING_CALF_RAD
        self.ignored_api, self.crc_error, self.is_rival = None, 0, False

    def carry_out(self, api):
        self.calls.append(api)
        if api == driver.LIE_DOWN_API != self.ignored_api:
            self.calf_rad = LYING_CALF_RAD
        if api == driver.RELEASE_API != self.ignored_api:
            self.mode_reply = '{"name": ""}'
        return go2_services.SUCCESS, self.mode_reply

    def run(self):
        with dds.Network("lo", self.domain) as network:
            states = dds.Writer(network, driver.STATE_TOPIC, go2.LOW_STATE_TYPE)
            commands = dds.Writer(network, driver.COMMAND_TOPIC, go2.LOW_CMD_TYPE)
            servers = [go2_services.Server(network, name) for name in (driver.MODE_SERVICE, driver.SPORT_SERVICE)]
            state = np.zeros(1, go2.LOW_STATE)
            while not self.is_done:
                state["tick"] += 2
                state["motor_state"]["q"][0, 2:12:3] = self.calf_rad
                state["crc"] = go2.crcs(state) ^ self.crc_error
                states.write(state)
                if self.is_rival:
                    commands.write(go2.low_cmd(DAMPING, range(12)))
                for server in servers:
                    server.answer(self.carry_out)
                time.sleep(0.002)


@pytest.fixture
def domain():
    return random.SystemRandom().randrange(20, 100)


@pytest.fixture
def legs(domain):
    with driver.Go2("lo", domain, go2.GO2_MOTORS) as opened:
        yield opened


@pytest.fixture
def scripted(legs, domain, monkeypatch):
    monkeypatch.setattr(go2_services, "REPEAT_S", 0.05)
    for name in ("RELEASING_S", "LISTENING_S"):
        monkeypatch.setattr(driver, name, 0.2)
    (robot := ScriptedGo2(domain)).start()
    try:
        legs.first_samples()
        yield robot
    finally:
        robot.is_done = True
        robot.join()


@contextlib.contextmanager
def served_and_heard(domain):
    """Yields the simulated robot, and how to run it for a step and read it."""
    controller = load_controller()
    robot = lying_robot(controller.description.robot, controller.joint_names, SIMULATED_CALIBRATION, 0)
    with (
        ServedRobot(robot, SimulatedLocaliser(robot, "mocap", MARKERS), domain, free_port()) as served,
        driver.Go2("lo", domain, controller.joint_names[:12], listen_only=True) as legs,
    ):

        def step():
            served.step()
            samples = legs.read()
            assert len(samples) and not legs.problem
            return samples

        yield served, step


def test_the_crc_has_unitrees_check_values():
    message = np.zeros(1, go2.LOW_CMD)
    assert (go2.LOW_CMD.itemsize, go2.LOW_STATE.itemsize, go2.crcs(message)[0]) == (812, 1180, 0x4B5A4880)
    message = go2.low_cmd(Command(np.full(20, 0.5), np.full(20, 40), np.ones(20), 0), range(20))
    assert message["crc"][0] == 0x94A15F0A


def test_motors_feet_and_the_remote_are_where_unitree_puts_them(robot):
    motors, state = [go2.GO2_MOTORS.index(name) for name in robot.joint_names[:12]], np.zeros(1, go2.LOW_STATE)
    assert motors == [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]
    state["foot_force"], state["motor_state"]["q"] = (10, 20, 30, 40), np.arange(20)
    state["wireless_remote"] = list(struct.pack("<2xHfff4xf16x", 0x0102, 0.25, 0.5, 0.75, 1))
    (sample,) = go2.leg_samples(state, motors)
    assert (sample["joint_pos"].tolist(), sample["foot_force"].tolist()) == (motors, [20, 10, 40, 30])
    assert (sample["keys"], sample["sticks"].tolist()) == (0x0102, [0.25, 1, 0.5, 0.75])


def test_a_remote_is_there_unless_all_its_bytes_are_zero():
    remotes = np.zeros((3, 40))
    remotes[1, :2], remotes[2, 3] = (0x55, 0x51), 1
    assert go2.leg_samples(states_at([2, 4, 6], wireless_remote=remotes), range(12))["has_remote"].tolist() == [False, True, True]


def test_a_state_that_fails_its_crc_is_dropped_and_does_not_move_the_clock():
    decoder, states = StateDecoder(range(12)), states_at([2, 4, 6, 8])
    states["tick"][1] += 2**20
    states["motor_state"]["q"][3, 0] = 1
    samples, problem = decoder.decode(states, 10.0)
    assert (samples["time_s"].tolist(), problem) == (pytest.approx([9.996, 10]), "fails its CRC")
    samples, problem = decoder.decode(states_at([10]), 10.004)
    assert (samples["time_s"].tolist(), problem) == (pytest.approx([10.004]), "")


def test_a_zero_crc_passes_only_from_a_sender_that_never_had_one():
    decoder, unsigned = StateDecoder(range(12)), states_at([2, 6])
    unsigned["crc"] = 0
    outcomes = [decoder.decode(states, 10.0) for states in (unsigned[:1], states_at([4]), unsigned[1:])]
    assert [(len(samples), problem) for samples, problem in outcomes] == [(1, ""), (1, ""), (0, "fails its CRC")]


@pytest.mark.parametrize("turn", [2**31, 2**32])
@pytest.mark.parametrize("per_read", [1, 10])
def test_time_runs_on_when_the_tick_wraps(turn, per_read):
    decoder, elapsed_ms = StateDecoder(range(12)), np.arange(0, 40, 2).reshape(-1, per_read)
    reads = [decoder.decode(states_at(turn - 10 + each), 100 + each[-1] / 1000)[0] for each in elapsed_ms]
    np.testing.assert_allclose(np.concatenate(reads)["time_s"], 100 + elapsed_ms.ravel() / 1000, rtol=0, atol=1e-6)


def test_repeated_and_late_states_are_no_news_however_long_it_lasts():
    decoder = StateDecoder(range(12))
    samples, problem = decoder.decode(states_at([2, 2, 6, 4, 8]), 10.0)
    assert (samples["time_s"].tolist(), problem) == (pytest.approx([9.994, 9.998, 10]), "")
    for arrival_s in (10.02, 12, 60):
        samples, problem = decoder.decode(states_at([8, 8]), arrival_s)
        assert (len(samples), problem) == (0, "has a clock that does not advance")


@needs_dds
def test_a_stall_loses_neither_a_key_press_nor_a_sample(legs, domain):
    remotes = np.zeros((400, 40))
    remotes[0, 2] = 2
    with dds.Network("lo", domain) as network:
        dds.Writer(network, driver.STATE_TOPIC, go2.LOW_STATE_TYPE).write(states_at(range(2, 802, 2), wireless_remote=remotes))
        samples = legs.read()
    assert len(samples) == 400 and samples["keys"][0] == 2
    np.testing.assert_allclose(np.diff(samples["time_s"]), 0.002, atol=1e-6)


@needs_dds
def test_it_lies_down_before_sport_mode_is_released_and_only_when_asked(legs, scripted):
    assert legs.first_samples()["joint_pos"][-1, 2] == STANDING_CALF_RAD
    legs.take_charge(release_sport_mode=False)
    assert not scripted.calls
    legs.take_charge(release_sport_mode=True)
    assert list(dict.fromkeys(scripted.calls)) == [driver.WHICH_MODE_API, driver.LIE_DOWN_API, driver.RELEASE_API]


@needs_dds
@pytest.mark.parametrize(
    ("fault", "value", "message"),
    [
        ("ignored_api", driver.LIE_DOWN_API, "did not lie down"),
        ("ignored_api", driver.RELEASE_API, "stays in sport mode"),
        ("is_rival", True, "another program is sending commands"),
        *(("mode_reply", reply, "names no mode") for reply in ("", "{}", "[]", '{"name": 1}', '{"name": "no')),
    ],
)
def test_each_way_of_failing_to_take_charge_is_named(legs, scripted, monkeypatch, fault, value, message):
    monkeypatch.setattr(driver, "LYING_DOWN_S", 1.0)
    setattr(scripted, fault, value)
    with pytest.raises(UserError, match=message):
        legs.take_charge(release_sport_mode=True)
    assert scripted.calf_rad == LYING_CALF_RAD or driver.RELEASE_API not in scripted.calls


@needs_dds
def test_corrupt_states_and_a_robot_that_has_gone_are_told_apart(legs, scripted, monkeypatch):
    scripted.crc_error = 1
    while not legs.problem:
        legs.read()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="the legs' state fails its CRC"):
        patch.setattr(driver, "FIRST_STATE_S", 0.2)
        legs.first_samples()
    scripted.crc_error = 0
    legs.first_samples()
    legs.first_samples()
    assert not legs.problem

    time.sleep(0.05)
    scripted.is_done = True
    scripted.join()
    monkeypatch.setattr(driver, "FIRST_STATE_S", 0.2)
    with pytest.raises(UserError, match="no Go2 answers"):
        legs.first_samples()


@needs_dds
def test_a_listener_has_no_writer(legs, scripted, domain, monkeypatch):
    monkeypatch.delattr(dds, "Writer")
    with driver.Go2("lo", domain, go2.GO2_MOTORS, listen_only=True) as listener:
        assert len(listener.first_samples())
        for send in (lambda: listener.write(DAMPING), lambda: listener.take_charge(release_sport_mode=True)):
            with pytest.raises(RuntimeError, match="listen only"):
                send()
        assert not scripted.calls and not legs.has_rival()
        legs.write(DAMPING)
        assert listener.has_rival() and not legs.has_rival()


@needs_dds
def test_the_served_robot_signs_its_states_and_sends_its_remote(domain):
    with served_and_heard(domain) as (served, step), dds.Network("lo", domain) as network:
        states = dds.Reader(network, driver.STATE_TOPIC, go2.LOW_STATE_TYPE)
        assert step()["has_remote"].all()
        served.robot.keys, served.robot.sticks = 0x0102, np.array([0.25, 0.5, 0.75, 1])
        sample = step()[-1]
        assert (sample["keys"], sample["sticks"].tolist()) == (0x0102, [0.25, 0.5, 0.75, 1])
        served.robot.has_remote = False
        sample = step()[-1]
        assert not (sample["has_remote"] or sample["keys"] or sample["sticks"].any())
        state = states.take()
        assert state["crc"][0] == go2.crcs(state)[0] != 0


@needs_dds
def test_the_served_robots_feet_come_as_counts_with_their_own_offsets_and_scales(domain, monkeypatch):
    with served_and_heard(domain) as (served, step):
        advance, forces_n = served.robot.advance, np.zeros(4)

        def pressed(steps):
            legs, arm = advance(steps)
            legs["foot_force"] = forces_n
            return legs, arm

        monkeypatch.setattr(served.robot, "advance", pressed)
        unloaded = step()["foot_force"][-1]
        forces_n[:] = 100, 200, 300, 400
        counts_per_n = (step()["foot_force"][-1] - unloaded) / forces_n
    assert unloaded.min() >= 10 and np.ptp(unloaded) > 0 and np.ptp(counts_per_n) > 0.05
    np.testing.assert_allclose(counts_per_n, served.foot_scales, atol=0.01)
