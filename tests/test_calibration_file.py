"""What `umilegs calibrate` does to its file."""

import tomllib
from pathlib import Path

import msgspec
import numpy as np
import pytest

import umilegs
from umilegs.configs.layers import with_file
from umilegs.configs.robot import TICK_S
from umilegs.configs.runtime import Calibration, RunSettings
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.trajectories.formats.run_log import Burst, Header, Tick

pytestmark = pytest.mark.usefixtures("elsewhere")
OUT = Path("calibration.toml")
RELEASED = """\
format = 1
gripper_delay_ms = 75.0  # By stopwatch
camera_latency_ms = 170.0

[joint_delay_ms]
spare = 9.0

[iphone]
latency_ms = 120.0
position_m = [-0.1, 0.0, 0.15]
quat_wxyz = [0.5, 0.5, 0.5, 0.5]
"""


def wiggle_log(interface, delay_ms=10, calibration=None):
    """Of the legs alone, whose torques follow their targets late. Nothing else can be measured from it."""
    header = Header.of(umilegs.load_controller(), RunSettings(interface=interface), calibration or Calibration())
    path, times_s = Path(f"{interface}{delay_ms}.mcap"), TICK_S * np.arange(450)
    targets = np.random.default_rng(0).normal(size=(len(times_s), len(header.joint_names)))
    blank = {field.name: 0.0 if field.type is float else [0.0] for field in msgspec.structs.fields(Tick) if field.required}
    logbook = Logbook(path.open("xb"), header, 0)
    for time_s, target in zip(times_s, targets, strict=True):
        logbook.add(Tick(**blank | {"time_s": time_s, "state": "wiggling", "joint_targets": target}))
        samples_s = time_s + 0.002 * np.arange(10) + 0.001
        late = ((samples_s - delay_ms / 1000) // TICK_S).astype(int).clip(0)
        logbook.add(Burst(time_s, "legs", np.c_[samples_s, targets[late, :12]]))
    logbook.close()
    return path


def test_a_new_file_holds_only_what_was_measured(umilegs_json):
    result = umilegs_json("calibrate", wiggle_log("eth0"))
    written = tomllib.loads(OUT.read_text())
    assert set(written) == {"format", "joint_delay_ms"} and result["earlier"] is None
    assert list(written["joint_delay_ms"].values()) == pytest.approx([10] * 12, abs=1)
    assert set(result["unmeasured"]) == {"arm", "iphone", "camera"}


def test_every_earlier_version_is_kept_and_a_released_file_stays_whole(umilegs_json):
    OUT.write_text(RELEASED)
    before = with_file(Calibration(), OUT)
    assert umilegs_json("calibrate", wiggle_log("eth0", 10))["earlier"] == "calibration.1.toml"
    first = OUT.read_text()
    assert umilegs_json("calibrate", log := wiggle_log("eth0", 16))["earlier"] == "calibration.2.toml"
    assert umilegs_json("calibrate", log)["earlier"] is None
    assert [path.read_text() for path in sorted(Path().glob("calibration.*.toml"))] == [RELEASED, first]
    after = with_file(Calibration(), OUT)
    assert after.joint_delay_ms.pop("spare") == 9 and list(after.joint_delay_ms.values()) == pytest.approx([16] * 12, abs=1)
    assert msgspec.structs.replace(after, joint_delay_ms=before.joint_delay_ms) == before


@pytest.mark.parametrize(("interface", "calibration"), [("", None), ("lo", None), ("eth1", Calibration(is_simulated=True))])
def test_simulated_and_real_are_never_mixed(umilegs_json, interface, calibration):
    OUT.write_text(RELEASED)
    simulated = wiggle_log(interface, calibration=calibration)
    assert "of a real robot" in umilegs_json("calibrate", simulated, status=2)["error"] and OUT.read_text() == RELEASED
    umilegs_json("calibrate", simulated, "--out", "sim.toml")
    content = Path("sim.toml").read_bytes()
    assert "of a simulated robot" in umilegs_json("calibrate", wiggle_log("eth0"), "--out", "sim.toml", status=2)["error"]
    assert Path("sim.toml").read_bytes() == content and with_file(Calibration(), Path("sim.toml")).is_simulated


def test_a_file_that_is_no_calibration_is_left_alone(umilegs_json):
    OUT.write_text('interface = "eth0"')
    assert "unknown field" in umilegs_json("calibrate", wiggle_log("eth0"), status=2)["error"]
    assert OUT.read_text() == 'interface = "eth0"'


def test_a_link_stays_a_link(umilegs_json):
    Path("dog.toml").write_text(RELEASED)
    OUT.symlink_to("dog.toml")
    umilegs_json("calibrate", wiggle_log("eth0"))
    assert OUT.is_symlink() and Path("dog.1.toml").read_text() == RELEASED != Path("dog.toml").read_text()
