"""A client for UMI's detached policy server, which speaks pickle over REQ and REP."""

import io
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import zmq

from umilegs.configs.runtime import BridgeSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import Keys
from umilegs.sim2real.bridge.link import Dialler
from umilegs.sim2real.bridge.protocol import Message, Request
from umilegs.sim2real.bridge.server import Chunk, observation_of, reply_of
from umilegs.sim2real.bridge.umi_answer import read_answer
from umilegs.sim2real.bridge.umi_config import ACTION_NUMBERS, CAMERA, UmiPolicy
from umilegs.sim2real.drivers.camera import Camera
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.pickles import PortablePickler
from umilegs.trajectories.images import as_umi_sees
from umilegs.trajectories.poses import from_row, is_rigid, turn_of
from umilegs.trajectories.relative import from_actions, in_umi_axes, in_world, seen_from, umi_picture_input, umi_pose_inputs

PATIENCE_S = 1.0
# The first action is of the observation's own instant, so in both forms it is no move, give or take the policy's error.
MAX_FIRST_MOVE_M, MAX_FIRST_TURN_RAD = 0.15, np.radians(45)


def umi_inputs(request: Request, policy: UmiPolicy) -> dict[str, Floats]:
    seen = observation_of(request)
    poses, start = (in_umi_axes(poses_w, seen.start_pose_w) for poses_w in (seen.tool_poses_w, seen.start_pose_w))
    inputs = {
        name: values[[policy.needs.pose_ages_s.index(age_s) for age_s in policy.ages_s[name]]]
        for name, values in umi_pose_inputs(poses, seen.widths_m, start, policy.pose_form).items()
        if name in policy.ages_s
    }
    if CAMERA in policy.ages_s:
        inputs[CAMERA] = umi_picture_input(np.array([as_umi_sees(picture, policy.needs.pixels) for picture in seen.pictures]))
    return inputs


def chunk_of(actions: Floats, policy: UmiPolicy, tool_pose_w: Floats, start_pose_w: Floats) -> Chunk:
    """The two poses are 4x4: of the tool when the observation was made, and when the operator said go."""
    if actions.shape[1] != ACTION_NUMBERS or not 2 <= len(actions) <= protocol.MOST_POINTS:
        raise UserError(f"has shape {actions.shape}, and one arm takes 2 to {protocol.MOST_POINTS} rows of {ACTION_NUMBERS}")
    if policy.actions not in (None, len(actions)):
        raise UserError(f"has {len(actions)} actions and bridge.umi_config says {policy.actions}: it is of another checkpoint")
    with np.errstate(all="ignore"):
        poses, widths_m = from_actions(actions)
    if not is_rigid(poses):
        raise UserError("has poses that are not finite, or are no rotations")
    move_m, turn_rad = np.linalg.norm(poses[0, :3, 3]), turn_of(poses[0]).magnitude()
    if move_m > MAX_FIRST_MOVE_M or turn_rad > MAX_FIRST_TURN_RAD:
        raise UserError(
            f"starts {move_m:.2f} m and {np.degrees(turn_rad):.0f} deg from the tool, so its poses are not `{policy.pose_form}`"
        )
    present = in_umi_axes(tool_pose_w, start_pose_w)
    return Chunk(policy.step_s * np.arange(len(poses)), seen_from(present, in_world(present, poses, policy.pose_form)), widths_m)


def send_pickled(link: Dialler, request: Request, policy: UmiPolicy) -> None:
    content = io.BytesIO()
    PortablePickler(content, 4).dump(umi_inputs(request, policy))
    link.send([request.number.to_bytes(8), b"", content.getbuffer()])


class UmiBridge(Bridge):
    """REP returns whatever frames come before the empty one, so requests are numbered with no change to the server."""

    def __init__(
        self, endpoint: str, keys: Keys | None, settings: BridgeSettings, camera: Camera | None, policy: UmiPolicy
    ) -> None:
        super().__init__(endpoint, keys, settings, camera)
        self.policy, self.needs = policy, policy.needs
        # A request is megabytes of floats. Pillow and NumPy make them without the GIL, so a thread keeps that off the loop.
        self._sender = ThreadPoolExecutor(1)
        self._sending: Future[None] = self._sender.submit(lambda: None)  # Starts the thread before the loop does

    def close(self) -> None:
        self._sender.shutdown()
        super().close()

    def may_ask(self, now_s: float) -> bool:
        """That server answers every request in turn, so asking ahead would only make its answers older."""
        if not self._sending.done():
            return False
        if problem := self._sending.exception():
            self._trouble = f"a request cannot be made: {problem}"
        return not self._asked or now_s - self._due_s > PATIENCE_S

    def send(self, request: Request) -> bool:
        if is_ready := self.link.is_ready(zmq.POLLOUT):
            self._sending = self._sender.submit(send_pickled, self.link, request, self.policy)
        return is_ready

    def decoded(self, frames: list[bytes]) -> Message | None:
        number = int.from_bytes(frames[0][:8])
        if (asked := self._asked.get(number)) is None:
            return None
        try:
            if isinstance(answer := read_answer(frames[-1]), str):
                raise UserError(f"is a refusal: {answer.strip().rpartition('\n')[2]}")
            chunk = chunk_of(answer, self.policy, from_row(asked.tool_pose_w), from_row(self.start_pose_w))
            return protocol.decode(protocol.encode(reply_of(number, chunk)))  # For the protocol's own limits
        except UserError:
            self._settle(number)  # So that the next request need not wait, and no repeat is read
            raise
