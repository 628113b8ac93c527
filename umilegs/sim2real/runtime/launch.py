"""From a run's settings to its open devices and its log. All that can be refused is refused before a device is opened."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from umilegs.configs.runtime import LOOPBACK, Calibration, RunSettings
from umilegs.files import require_free
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.drivers.camera import Camera
from umilegs.sim2real.runtime.logbook import Logbook
from umilegs.sim2real.runtime.pilot import Pilot
from umilegs.sim2real.runtime.preflight import calibration_for
from umilegs.sim2real.runtime.rehearsal import Rehearsal
from umilegs.sim2real.runtime.rig import Rig, hardware, require_devices
from umilegs.sim2real.runtime.sources import Source
from umilegs.trajectories.formats.run_log import Header
from umilegs.wbc.loading import Controller

LOGS = Path("logs")
SourceMaker = Callable[[Camera | None], Source | None]


@dataclass(frozen=True)
class Simulation:
    """A MuJoCo robot in this process, in place of the devices."""

    seed: int = 0
    is_real_time: bool = True


def prepared(
    settings: RunSettings,
    calibration_path: Path | None,
    controller: Controller,
    rehearsal: Rehearsal,
    simulation: Simulation | None,
    is_tracking: bool,
) -> tuple[RunSettings, Calibration]:
    simulated = None
    if simulation or settings.interface == LOOPBACK:
        from umilegs.sim2real.simulation.localiser import SIMULATED_CALIBRATION

        simulated = SIMULATED_CALIBRATION
    if simulation:  # Whatever the config names, so that the log is known for a simulated one
        settings = replace(settings, interface="")
    else:
        require_devices(settings, controller, rehearsal)
    return settings, calibration_for(settings, calibration_path, simulated, controller, is_tracking)


def new_log_path() -> Path:
    LOGS.mkdir(exist_ok=True)
    return LOGS / time.strftime("%Y%m%d-%H%M%S.mcap")


def remove_if_empty(path: Path) -> None:
    if not path.stat().st_size:
        path.unlink()


@contextlib.contextmanager
def launched(
    pilot: Pilot, settings: RunSettings, make_source: SourceMaker, log: Path, simulation: Simulation | None
) -> Iterator[tuple[Rig, Logbook]]:
    """Gives the pilot its source."""
    controller, calibration = pilot.controller, pilot.calibration
    require_free(log)
    with contextlib.ExitStack() as stack:
        log_file = stack.enter_context(log.open("xb"))
        stack.callback(remove_if_empty, log)  # If a device refuses, there was no run
        if simulation:
            from umilegs.sim2real.simulation.world import simulated_rig

            devices = simulated_rig(settings, calibration, controller, pilot.rehearsal, simulation.seed, simulation.is_real_time)
        else:
            devices = hardware(settings, calibration, controller, pilot.rehearsal)
        rig = stack.enter_context(devices)
        pilot.source = make_source(rig.camera)
        if isinstance(pilot.source, Bridge):
            stack.callback(pilot.source.close)
        logbook = Logbook(log_file, Header.of(controller, settings, calibration), rig.now())
        stack.callback(logbook.close)
        yield rig, logbook
