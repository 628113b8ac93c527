"""`umilegs doctor`. Each probe runs in a process of its own, since a broken library can crash on import."""

import argparse
import importlib.metadata
import os
import re
import resource
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from umilegs.cli.output import print_table
from umilegs.configs.layers import with_file
from umilegs.configs.runtime import LOOPBACK, RunSettings
from umilegs.sim2real.drivers import ddsc

Status = Literal["ok", "not installed", "advice", "broken"]
LEAST_FREE_GB = 2
# What each shows, the package without which it does not apply, what it runs, and the fix.
PROBES = [
    ("The bundled controller", "onnxruntime", "import umilegs; umilegs.load_controller()", "Install umilegs again."),
    ("The bridge's encryption", "pyzmq", "import zmq; zmq.curve_keypair()", "Install pyzmq from its wheel."),
    ("The fast simulator", "drjit", "import drjit as d; assert d.has_backend(d.JitBackend.LLVM)", "apt install llvm"),
    (
        "Rendering",
        "mujoco",
        "from umilegs.sim2real.simulation.rendering import gl_context as c; c(8, 8).free()",
        "apt install libegl1 libegl-mesa0 libgl1-mesa-dri",
    ),
    ("The ARX5 SDK", "arx5-interface", "import arx5_interface", "Install arx5-interface again. It needs glibc 2.28."),
]


@dataclass
class Finding:
    check: str
    status: Status
    fix: str = ""


def finding(check: str, is_well: object, fix: str, otherwise: Status = "broken") -> Finding:
    return Finding(check, "ok") if is_well else Finding(check, otherwise, fix)


def is_installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package))


def extras() -> Iterator[Finding]:
    packages: dict[str, list[str]] = {}
    for requirement in importlib.metadata.requires("umilegs") or ():
        if parts := re.match(r"([\w.-]+).*extra == ['\"](\w+)", requirement):
            packages.setdefault(parts[2], []).append(parts[1])
    for extra in sorted(packages.keys() - {"dev"}):
        missing = [package for package in packages[extra] if not is_installed(package)]
        yield finding(
            f"The extra `{extra}`", not missing, f"For {', '.join(missing[:3])}: pip install '.[{extra}]'", "not installed"
        )


def probed(check: str, code: str, fix: str) -> Finding:
    return finding(check, subprocess.run([sys.executable, "-c", code], capture_output=True, check=False).returncode == 0, fix)


def cyclone(is_needed: bool) -> Finding:
    check = "Cyclone DDS 0.10"
    if ddsc.find_library() is None:
        return Finding(check, "broken" if is_needed else "not installed", ddsc.HOW_TO_INSTALL)
    return probed(check, f"import {ddsc.__name__} as ddsc; ddsc.library()", ddsc.HOW_TO_INSTALL)


def is_up(interface: str) -> bool:
    flags = Path("/sys/class/net", interface, "flags")
    return flags.is_file() and bool(int(flags.read_text(), 16) & 1)


def is_ours(address: str) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return bool(address)


def robot(settings: RunSettings) -> Iterator[Finding]:
    """Nothing is sent to any device."""
    yield finding(
        "The Go2's interface",
        is_up(settings.interface),
        "Set `interface` to the one on 192.168.123.0/24. `ip -br address` lists them.",
    )
    if settings.interface != LOOPBACK:
        yield finding(
            "The arm's interface", is_up(settings.arm), "Set `arm`, and run: ip link set can0 up type can bitrate 1000000"
        )
        yield finding("The arm's model", settings.arm_model, "Set `arm_model`, such as X5_umi.")
    yield finding(
        "The localiser's network", is_ours(settings.localiser.address), "Set localiser.address to one of this computer's."
    )
    yield finding("The localiser's peer", settings.localiser.peer, "Set localiser.peer to the phone's or Motive's address.")
    if settings.camera:
        yield finding("The camera", os.access(settings.camera, os.R_OK | os.W_OK), "Check `camera`, and join the group `video`.")
    may_hurry = os.geteuid() == 0 or resource.getrlimit(resource.RLIMIT_RTPRIO)[0] not in range(10)
    yield finding("Real-time priority", may_hurry, "Add `YOU - rtprio 10` to /etc/security/limits.conf.", "advice")
    yield finding(
        "Room for logs", shutil.disk_usage(".").free > LEAST_FREE_GB * 2**30, f"Free {LEAST_FREE_GB} GB here.", "advice"
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    settings = with_file(RunSettings(), options.config)
    with ThreadPoolExecutor() as pool:
        probes = [pool.submit(probed, check, code, fix) for check, package, code, fix in PROBES if is_installed(package)]
        probes.append(pool.submit(cyclone, is_needed=bool(options.config)))
    findings = [*(probe.result() for probe in probes), *extras()]
    findings += robot(settings) if options.config else []
    print_table([("Check", "Status", "Fix"), *((each.check, each.status, each.fix) for each in findings)])
    return {"passed": all(each.status != "broken" for each in findings), "checks": findings}
