import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch._dynamo  # Triton crashes if it is first imported after OpenGL, since each brings an LLVM

from umilegs.cli.main import main
from umilegs.envs.maths.kernel import can_compile
from umilegs.envs.robot import Robot
from umilegs.sim2real.drivers.ddsc import find_library
from umilegs.sim2real.simulation.senders import free_port

RENDERS = "from umilegs.sim2real.simulation.rendering import gl_context; gl_context(8, 8).free()"
NEEDS = {
    "chromium": lambda: shutil.which("chromium"),
    "dds": find_library,
    "gpu": torch.cuda.is_available,
    "idlc": lambda: shutil.which("idlc") and shutil.which("cc"),
    "llvm": lambda: can_compile(torch.device("cpu")),
    "opengl": lambda: subprocess.run([sys.executable, "-c", RENDERS], capture_output=True).returncode == 0,
}
BEYOND_CI = ("no gpu", "UMILEGS_TEST_DATA")  # Reasons to skip that no installation can remove


@functools.cache
def has(thing):
    return bool(NEEDS[thing]())


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that is skipped for want of something installable.")


def pytest_runtest_setup(item):
    for thing in (thing for marker in item.iter_markers("needs") for thing in marker.args):
        if not has(thing):
            pytest.skip(f"this machine has no {thing}")


def failed_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and not any(reason in str(report.longrepr) for reason in BEYOND_CI):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return failed_if_skipped((yield), collector.config)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def robot():
    return Robot()


@pytest.fixture(scope="session")
def outside_data():
    if "UMILEGS_TEST_DATA" not in os.environ:
        pytest.skip("UMILEGS_TEST_DATA does not name the folder of real recordings")
    return Path(os.environ["UMILEGS_TEST_DATA"])


@pytest.fixture
def torchrun(monkeypatch):
    """The command that starts two ranks, on loopback only."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]


@pytest.fixture
def umilegs_json(capfd):
    """Runs a command in this process, and returns its JSON."""

    def run(*arguments, status=0):
        assert main([*map(str, arguments), "--json"]) == status, capfd.readouterr().err
        return json.loads(capfd.readouterr().out)

    return run


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
