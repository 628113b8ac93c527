"""From the Go2's states to samples on our clock, less those that cannot be trusted."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from umilegs.sim2real.drivers.dds_types import Records
from umilegs.sim2real.drivers.go2_messages import TICKS_PER_S, crcs, leg_samples
from umilegs.sim2real.localisers.feed import ClockMap
from umilegs.sim2real.samples import Samples

TICK_RANGE = 2**32


class StateDecoder:
    def __init__(self, motors: Sequence[int]) -> None:
        self._motors = motors
        self._clock = ClockMap()
        self._ticks = 0  # The robot's count, without its wraps
        self._has_seen_crc = False

    def decode(self, states: Records, arrival_s: float) -> tuple[Samples, str]:
        """The samples, and what was wrong with the states, in words that follow "the legs' state"."""
        is_intact = self._check_crcs(states)
        kept, stamps_s, offset_s = [], [], 0.0
        for number in np.flatnonzero(is_intact):
            stamp_s = self._stamp_s(int(states["tick"][number]))
            if stamp_s is not None and (time_s := self._clock(stamp_s, arrival_s)) is not None:
                kept.append(number)
                stamps_s.append(stamp_s)
                offset_s = time_s - stamp_s  # The newest state has waited least, so its offset serves them all
        samples = leg_samples(states, self._motors)[kept]
        samples["time_s"] = np.add(stamps_s, offset_s)
        if not is_intact.all():
            return samples, "fails its CRC"
        if len(states) and not kept:
            return samples, "has a clock that does not advance"
        return samples, ""

    def _check_crcs(self, states: Records) -> NDArray[np.bool_]:
        """A Go2 fills in the CRC, but some simulators leave it zero. So zero passes until the sender has set one."""
        is_set = states["crc"] != 0
        self._has_seen_crc |= bool(is_set.any())
        return states["crc"] == crcs(states) if self._has_seen_crc else ~is_set

    def _stamp_s(self, tick: int) -> float | None:
        """None if the tick stands still, since such a state is no news."""
        step = (tick - self._ticks + TICK_RANGE // 2) % TICK_RANGE - TICK_RANGE // 2  # The shorter way round
        self._ticks += step
        return self._ticks / TICKS_PER_S if step else None
