import json
import os
import sys
from pathlib import Path

import pytest
import torch
import torch._dynamo  # Triton crashes if it is first imported after OpenGL, since each brings an LLVM

from umilegs.cli.main import main
from umilegs.envs.robot import Robot
from umilegs.sim2real.drill.killed_loop import free_port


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
