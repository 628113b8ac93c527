"""Keys in front of UMI's detached policy server, which has none and unpickles whatever reaches it."""

import os
import sys
from typing import Self

import zmq

from umilegs.errors import UserError
from umilegs.sim2real.bridge.keys import endpoint, read_keys, require_dialable
from umilegs.sim2real.bridge.link import Dialler, Listener, rounds

CONNECTING_S, PATIENCE_S = 0.2, 5.0


class UmiRelay(Listener):
    """It passes on one request at a time, and reads neither requests nor answers."""

    def __init__(self, server: str, address: str, key: str | os.PathLike[str] | None) -> None:
        super().__init__(address, read_keys(key, "policy"))
        self.server = endpoint(server, may_leave_loopback=True)
        require_dialable(self.server)
        try:
            endpoint(server, may_leave_loopback=False)
        except UserError:
            raise UserError(f"{server} is not on loopback. Run the relay on the UMI server's own computer.") from None

    def __enter__(self) -> Self:
        super().__enter__()
        self._link = Dialler(self.server, None)
        self.callback(lambda: self._link.close())
        return self

    def answer(self, wait_s: float) -> None:
        for robot, frames in self.newest_requests(wait_s).items():
            # Any other envelope would stop a server that takes one frame.
            if len(frames) == 3 and frames[0] and not frames[1] and (answer := self._ask(frames)):
                self.socket.send_multipart([robot, *answer])

    def _ask(self, frames: list[bytes]) -> list[bytes] | None:
        if self._link.is_down:
            self._redial()
        if not (self._link.is_ready(zmq.POLLOUT, CONNECTING_S) and self._link.send(frames)):
            return None
        for _ in range(round(PATIENCE_S / CONNECTING_S)):
            if self._link.is_ready(zmq.POLLIN, CONNECTING_S) and (answers := self._link.answers()):
                return answers[-1]
            if self._link.is_down:
                break
        self._redial()  # So that a late answer is not taken for the next one
        return None

    def _redial(self) -> None:
        self._link.close()
        self._link = Dialler(self.server, None)


def relay_umi_server(server: str, address: str, key: str | os.PathLike[str] | None) -> None:
    """Until interrupted. An address off loopback needs `key`, the policy.key from `umilegs keys`."""
    with UmiRelay(server, address, key) as relay:
        print(f"Serving on {relay.address}", file=sys.stderr, flush=True)
        print(f"Start UMI's server with --ip 127.0.0.1, or anyone can reach {relay.server} around this relay.", file=sys.stderr)
        for _ in rounds():
            relay.answer(0.5)
