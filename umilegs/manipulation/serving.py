"""A diffusion policy as the bridge sees it."""

from dataclasses import replace

import numpy as np

from umilegs.configs.policy import CAMERA, Series
from umilegs.errors import UserError
from umilegs.manipulation.pacing import Pacer, WorldChunk
from umilegs.manipulation.policy import Policy
from umilegs.sim2real.bridge.protocol import Needs
from umilegs.sim2real.bridge.server import Chunk, Observation
from umilegs.trajectories.episode import OPEN_WIDTH_M, Floats
from umilegs.trajectories.images import as_umi_sees
from umilegs.trajectories.relative import from_actions, in_umi_axes, in_world, seen_from, umi_picture_input, umi_pose_inputs


class ServedPolicy:
    """`slowing` plays it that many times slower than it was trained, and spaces what it sees to match."""

    def __init__(self, policy: Policy, mask: str | None = None, slowing: float = 1.0, pacer: Pacer | None = None) -> None:
        self.pacer = pacer
        self.policy, self.shape, self.mask, self.slowing = policy, policy.shape, mask or policy.shape.mask, slowing
        inputs, known = self.shape.inputs, umi_pose_inputs(np.eye(4)[None], np.zeros(1), np.eye(4))
        if others := [*(inputs.keys() - known.keys() - {CAMERA}), *["a second arm"] * (self.shape.actions.shape != (10,))]:
            raise UserError(f"this policy needs {', '.join(sorted(others))}, and the robot has one arm and one camera.")
        pose_ages_s = {0.0}.union(*(self._ages_s(series) for name, series in inputs.items() if name != CAMERA))
        camera = inputs.get(CAMERA)
        self.needs = Needs(
            tuple(sorted(pose_ages_s, reverse=True)), self._ages_s(camera) if camera else (), camera.shape[-1] if camera else 224
        )

    def _ages_s(self, series: Series) -> tuple[float, ...]:
        return tuple(round(step * series.step_s * self.slowing, 6) for step in reversed(range(series.steps)))

    def inputs(self, seen: Observation) -> dict[str, Floats]:
        every = umi_pose_inputs(seen.tool_poses_w, seen.widths_m, seen.start_pose_w, self.shape.pose_form)
        inputs = {
            name: every[name][[self.needs.pose_ages_s.index(age_s) for age_s in self._ages_s(series)]]
            for name, series in self.shape.inputs.items()
            if name != CAMERA
        }
        if CAMERA in self.shape.inputs:
            inputs[CAMERA] = umi_picture_input(
                np.array([as_umi_sees(picture, self.needs.pixels, self.mask) for picture in seen.pictures])
            )
        return inputs

    def __call__(self, seen: Observation, noise: Floats | None = None) -> Chunk:
        if self.shape.pose_form == "rel":  # Its differences are in world axes, so the world must face as the demonstrations' did
            tools_w, start_w = (in_umi_axes(poses_w, seen.start_pose_w) for poses_w in (seen.tool_poses_w, seen.start_pose_w))
            seen = replace(seen, tool_poses_w=tools_w, start_pose_w=start_w)
        poses, widths_m = from_actions(self.policy.predict(self.inputs(seen), noise))
        present_w = seen.tool_poses_w[-1]
        times_s = self.slowing * self.shape.actions.step_s * np.arange(len(poses))
        chunk = WorldChunk(seen.time_s, seen.time_s + times_s, in_world(present_w, poses, self.shape.pose_form), widths_m)
        chunk = self.pacer.paced(chunk) if self.pacer else chunk
        return Chunk(chunk.times_s - seen.time_s, seen_from(present_w, chunk.poses_w), chunk.widths_m)

    def example(self, seed: int = 0) -> Observation:
        """A still tool and blotchy pictures, to warm up with."""
        poses, pixels = len(self.needs.pose_ages_s), self.needs.pixels
        blotches = np.random.default_rng(seed).integers(256, size=(len(self.needs.picture_ages_s), 8, 8, 3), dtype=np.uint8)
        cells = np.arange(pixels) * 8 // pixels
        return Observation(
            0, np.tile(np.eye(4), (poses, 1, 1)), np.full(poses, OPEN_WIDTH_M / 2), blotches[:, cells][:, :, cells], np.eye(4)
        )
