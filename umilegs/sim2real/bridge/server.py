"""The policy's side of the bridge."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from umilegs.configs.runtime import DEFAULT_ADDRESS
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.keys import read_keys
from umilegs.sim2real.bridge.link import Listener, rounds
from umilegs.sim2real.bridge.protocol import Message, Needs, Refusal, Reply, Request, Want
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.images import decode_picture
from umilegs.trajectories.poses import as_row, from_row, is_rigid

POSES_ONLY = Needs()


@dataclass
class Observation:
    """Histories are oldest first, and poses are 4x4 matrices in the robot's world."""

    time_s: float
    """Since the operator said go."""
    tool_poses_w: Floats
    widths_m: Floats
    pictures: NDArray[np.uint8]
    """(count, pixels, pixels, 3), RGB: the centre square of the wrist camera, with nothing masked."""
    start_pose_w: Floats


@dataclass
class Chunk:
    """Times count from the observation's instant, and poses are 4x4 matrices in the tool's frame at that instant."""

    times_s: ArrayLike
    tool_poses: ArrayLike
    widths_m: ArrayLike
    is_last: bool = False
    """The robot plays it out and then holds."""
    force_limit_n: float | None = None
    """The tool gives way rather than press harder, until the next chunk. The operator's limit holds if it is lower."""


Policy = Callable[[Observation], Chunk]


def observation_of(request: Request) -> Observation:
    needs = request.needs
    counts = (len(request.tool_poses_w), len(request.widths_m), len(request.jpegs))
    if counts != (len(needs.pose_ages_s), len(needs.pose_ages_s), len(needs.picture_ages_s)):
        raise UserError("the request has other numbers of poses, widths or pictures than its needs name")
    pictures = np.empty((len(request.jpegs), needs.pixels, needs.pixels, 3), np.uint8)
    for picture, jpeg in zip(pictures, request.jpegs, strict=True):
        picture[:] = decode_picture(jpeg, needs.pixels)
    poses_w = from_row([*request.tool_poses_w, request.start_pose_w])
    return Observation(request.time_s, poses_w[:-1], np.array(request.widths_m), pictures, poses_w[-1])


def reply_of(number: int, chunk: Chunk) -> Reply:
    times_s, poses, widths_m = (np.asarray(values, float) for values in (chunk.times_s, chunk.tool_poses, chunk.widths_m))
    if times_s.ndim != 1 or poses.shape != (len(times_s), 4, 4) or widths_m.shape != times_s.shape:
        raise UserError(f"a chunk needs shapes (n,), (n, 4, 4) and (n,), not {times_s.shape}, {poses.shape} and {widths_m.shape}")
    if not is_rigid(poses):
        raise UserError("the chunk's poses are not finite rigid transforms")
    limit_n = None if chunk.force_limit_n is None else float(chunk.force_limit_n)
    return Reply(times_s.tolist(), as_row(poses).tolist(), widths_m.tolist(), bool(chunk.is_last), limit_n, number=number)


class PolicyServer(Listener):
    def __init__(
        self, policy: Policy, needs: Needs = POSES_ONLY, address: str = DEFAULT_ADDRESS, key: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(address, read_keys(key, "policy"))
        self.policy, self.needs, self._complaint = policy, protocol.decode_needs(needs), ""

    def answer(self, wait_s: float) -> None:
        for robot, frames in self.newest_requests(wait_s).items():
            self.socket.send_multipart([robot, protocol.encode(self._answer_to(frames[-1]))])

    def _answer_to(self, content: bytes) -> Message:
        number = 0
        try:
            if not isinstance(request := protocol.decode(content), Request):
                raise UserError("it is no request")
            number = request.number
            if request.needs != self.needs:
                return Want(self.needs, number=number)
            return reply_of(number, self.policy(observation_of(request)))
        except Exception as problem:  # Whatever a request or a policy does, the next request is served
            reason = protocol.brief(problem if isinstance(problem, UserError) else repr(problem))
            if reason != self._complaint:
                print(f"Refused a request: {reason}", file=sys.stderr)
            self._complaint = reason
            return Refusal(reason, number=number)


def serve_policy(
    policy: Policy, needs: Needs = POSES_ONLY, address: str = DEFAULT_ADDRESS, key: str | os.PathLike[str] | None = None
) -> None:
    """Answer robots until interrupted. An address off loopback needs `key`, the policy.key from `umilegs keys`."""
    with PolicyServer(policy, needs, address, key) as server:
        print(f"Serving on {server.address}", file=sys.stderr, flush=True)
        for _ in rounds():
            server.answer(0.5)
