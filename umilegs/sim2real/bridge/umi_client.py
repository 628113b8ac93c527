"""A client for UMI's detached policy server, which speaks pickle over REQ and REP."""

import io

import numpy as np

from umilegs.configs.runtime import BridgeSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge import protocol
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.protocol import Message, Needs, Refusal, Request
from umilegs.sim2real.bridge.server import Chunk, observation_of, reply_of
from umilegs.sim2real.drivers.camera import Camera
from umilegs.trajectories.formats.pickles import PortablePickler
from umilegs.trajectories.formats.unpickle import AllowListUnpickler
from umilegs.trajectories.images import as_umi_sees
from umilegs.trajectories.relative import from_actions, umi_picture_input, umi_pose_inputs

UMI_STEP_S, PATIENCE_S = 0.05, 1.0


class UmiBridge(Bridge):
    """REP returns whatever frames come before the empty one, so requests are numbered with no change to the server."""

    def __init__(self, endpoint: str, settings: BridgeSettings, camera: Camera | None) -> None:
        super().__init__(endpoint, None, settings, camera)
        self.step_s = UMI_STEP_S * settings.slowing
        poses_s, pictures_s = (tuple(self.step_s * np.arange(n)[::-1]) for n in (settings.umi_history, settings.umi_pictures))
        self.needs = protocol.decode_needs(Needs(poses_s, pictures_s))

    def may_ask(self, now_s: float) -> bool:
        """That server answers every request in turn, so asking ahead would only make its answers older."""
        return not self._asked or now_s - self._due_s > PATIENCE_S

    def encoded(self, request: Request) -> list[bytes]:
        seen = observation_of(request)
        inputs = umi_pose_inputs(seen.tool_poses_w, seen.widths_m, seen.start_pose_w)
        inputs["camera0_rgb"] = umi_picture_input(np.array([as_umi_sees(picture) for picture in seen.pictures]))
        PortablePickler(content := io.BytesIO(), 4).dump({name: np.ascontiguousarray(values) for name, values in inputs.items()})
        return [request.number.to_bytes(8), b"", content.getvalue()]

    def decoded(self, frames: list[bytes]) -> Message:
        number = int.from_bytes(frames[0][:8])
        try:
            if isinstance(answer := AllowListUnpickler(io.BytesIO(frames[-1])).load(), str):
                return Refusal(answer.strip().rpartition("\n")[2], number=number)
            with np.errstate(all="ignore"):
                poses, widths_m = from_actions(np.asarray(answer, float)[:, :10])
        except Exception:  # A broken pickle can raise anything
            raise UserError("is not an array of actions") from None
        reply = reply_of(number, Chunk(self.step_s * np.arange(len(poses)), poses, widths_m))
        return protocol.decode(protocol.encode(reply))  # For the protocol's own limits
