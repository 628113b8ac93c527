"""Recordings as batches of what a policy sees and what it should then do."""

import math

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d
from scipy.spatial.transform import Rotation

from umilegs.configs.policy import CAMERA, PolicySettings, PolicyShape, Series
from umilegs.errors import UserError
from umilegs.manipulation.network import ACTION
from umilegs.trajectories.duplicates import originals
from umilegs.trajectories.episode import PICTURES, Episode, Floats, Image
from umilegs.trajectories.images import as_umi_sees
from umilegs.trajectories.poses import as_matrix, from_row
from umilegs.trajectories.recording import Recording
from umilegs.trajectories.relative import as_actions, seen_from, umi_picture_input, umi_pose_inputs
from umilegs.trajectories.writers import is_even

STEP_S, START_NOISE_RAD, HALF_WEIGHT_M = 0.05, 0.05, 0.03
# A policy that trusts its own speed extrapolates it, and with half a second of latency that makes the robot oscillate.
SPEED_NOISE_M_S, SPIN_NOISE_RAD_S = 0.4, 1.2
WIDTH_NOISE_M = 0.003  # Likewise, a grip that slackens a little would be read as the start of letting go
MOST_CACHED_BYTES, SKETCH_WIDTH = 2 * 2**30, 256
RANGED = {"robot0_eef_pos": [0, 1, 2], "robot0_gripper_width": [0], ACTION: [0, 1, 2, 9]}  # Rotations are in range as they are


def shape_for(settings: PolicySettings, rate_hz: float) -> PolicyShape:
    step_s = max(round(STEP_S * rate_hz), 1) / rate_hz
    sizes = {name: values.shape[1:] for name, values in umi_pose_inputs(np.eye(4)[None], np.zeros(1), np.eye(4)).items()}
    inputs = {name: Series(steps=settings.poses, step_s=step_s, shape=size) for name, size in sizes.items()}
    inputs[CAMERA] = Series(steps=settings.pictures, step_s=step_s, shape=(3, settings.pixels, settings.pixels))
    same = {name: getattr(settings, name) for name in ("encoder", "mask", "widths", "prediction", "denoising_steps")}
    if not settings.augment:
        same |= {"crop": 1.0}
    if settings.prediction == "sample":
        same |= {"spacing": "trailing", "sketch_width": SKETCH_WIDTH}  # UMI's spacing never starts from the highest noise level
    return PolicyShape(inputs=inputs, actions=Series(steps=settings.chunk, step_s=step_s, shape=(10,)), **same)


def learnable_episodes(recording: Recording, settings: PolicySettings) -> list[Episode]:
    """Refuses any from which a policy would learn what was never recorded."""
    kept = {number: e for number, e in enumerate(recording.episodes) if not (settings.skip_failed and e.success is False)}
    if not kept:
        raise UserError("every episode is labelled as failed. Pass --skip-failed false to learn them anyway.")
    for number, episode in kept.items():
        name = recording.name(number)
        if flaw := next((flaw for flaw in episode.flaws if (flaw.kind, flaw.severity) == (PICTURES, "error")), None):
            raise UserError(f"{name} {flaw.message}, or leave it out with `umilegs data drop --finding {PICTURES}`.")
        if not episode.images:
            raise UserError(f"{name} is without pictures, and a policy acts on what it sees. Pass a data set with them.")
        if episode.width_m is None:
            raise UserError(
                f"{name} has no gripper widths, and a policy would learn invented ones. Name their column with --gripper, or, "
                "if the gripper never moved, state its width with `umilegs data relabel --width M`."
            )
    return list(kept.values())


def held_out_first(episodes: list[Episode], settings: PolicySettings) -> tuple[list[Episode], int]:
    """Shuffled, and how many at the front are held out. Copies of an episode stay on one side."""
    groups: dict[int, list[Episode]] = {}
    first_of = originals(episodes)
    for number in np.random.default_rng(settings.seed).permutation(len(episodes)):
        groups.setdefault(first_of[number], []).append(episodes[number])
    held_groups = min(math.ceil(settings.held_out * len(groups)), len(groups) - 1)
    return [episode for group in groups.values() for episode in group], sum(map(len, list(groups.values())[:held_groups]))


def weights_of(errors_m: Floats, window: int) -> Floats:
    """By the robot's worst error over the chunk that starts at each frame. A fall makes it zero."""
    return 1 / (
        1 + (maximum_filter1d(errors_m.astype(float), window, mode="nearest", origin=-(window // 2)) / HALF_WEIGHT_M) ** 2
    )


class Demonstrations(torch.utils.data.Dataset):
    """Item n is batch n, the same in every run with this seed. History and chunks repeat an episode's first and last frame."""

    def __init__(
        self,
        episodes: list[Episode],
        errors_m: list[Floats],
        shape: PolicyShape,
        rate_hz: float,
        batch: int,
        seed: tuple[int, ...],
    ) -> None:
        self.shape = shape
        self.batch = batch
        self.seed = seed
        self.stride = round(shape.actions.step_s * rate_hz)
        self.episodes = even = [episode if is_even(episode, rate_hz) else episode.resampled(rate_hz) for episode in episodes]
        self.ends = np.cumsum(lengths := np.array([len(episode.times_s) for episode in even]))
        self.starts, self.owners = self.ends - lengths, np.arange(len(even)).repeat(lengths)
        self.poses_w = np.concatenate([np.c_[episode.tool_pos_w, episode.tool_quat_w] for episode in even])
        self.widths_m = np.concatenate([episode.width_at(episode.times_s) for episode in even])
        self.start_poses_w = from_row([np.r_[e.tool_pos_w[0], e.tool_quat_w[0]] for e in (e.take_ends or e for e in even)])
        weights = [
            np.interp(now.times_s, before.times_s, weights_of(errors, self.stride * shape.actions.steps))
            for now, before, errors in zip(even, episodes, errors_m, strict=True)
        ]
        self.shares = np.concatenate(weights).cumsum()
        self._cache: dict[int, Image] = {}
        self._most_cached = MOST_CACHED_BYTES // math.prod(shape.inputs[CAMERA].shape)

    def _picture(self, row: int) -> Image:
        if (picture := self._cache.get(row)) is None:
            images, owner = self.episodes[self.owners[row]].images, self.owners[row]
            assert images
            picture = as_umi_sees(images[row - int(self.starts[owner])], self.shape.inputs[CAMERA].shape[-1], self.shape.mask)
            if len(self._cache) < self._most_cached:
                self._cache[row] = picture
        return picture

    def _around(self, rows: NDArray[np.integer], steps: NDArray[np.integer]) -> NDArray[np.integer]:
        owners = self.owners[rows, None]
        steps_left = (self.ends[owners] - 1 - rows[:, None]) // self.stride
        return np.maximum(rows[:, None] + self.stride * np.minimum(steps, steps_left), self.starts[owners])

    def numbers(self, rows: NDArray[np.integer], rng: Generator | None = None) -> dict[str, Floats]:
        """All but the pictures."""
        past = self._around(rows, np.arange(1 - self.shape.inputs["robot0_eef_pos"].steps, 1))
        coming = self._around(rows, np.arange(self.shape.actions.steps))
        past_w = from_row(self.poses_w[past])
        start_w = self.start_poses_w[self.owners[rows]]
        widths_m = self.widths_m[past]
        if rng:
            widths_m = rng.normal(widths_m, WIDTH_NOISE_M)
            start_w = start_w @ as_matrix(0, Rotation.from_rotvec(rng.normal(0, START_NOISE_RAD, (len(rows), 3))))
            ages_s = self.shape.actions.step_s * np.arange(past.shape[1])[::-1, None]
            shift, turn = (ages_s * rng.normal(0, size, (len(rows), 1, 3)) for size in (SPEED_NOISE_M_S, SPIN_NOISE_RAD_S))
            past_w = past_w @ as_matrix(shift, Rotation.from_rotvec(turn))
        actions = as_actions(seen_from(past_w[:, -1:], from_row(self.poses_w[coming])), self.widths_m[coming])
        return umi_pose_inputs(past_w, widths_m, start_w) | {ACTION: actions}

    def __getitem__(self, number: int) -> dict[str, torch.Tensor]:
        rng = np.random.default_rng([*self.seed, number])
        rows = np.searchsorted(self.shares, rng.random(self.batch) * self.shares[-1], "right")
        seen = self._around(rows, np.arange(1 - self.shape.inputs[CAMERA].steps, 1)).tolist()
        pictures = umi_picture_input(np.array([[self._picture(row) for row in own] for own in seen]))
        return {
            name: torch.as_tensor(values, dtype=torch.float32)
            for name, values in (self.numbers(rows, rng) | {CAMERA: pictures}).items()
        }

    def normaliser(self) -> dict[str, tuple[Floats, Floats]]:
        """The scale and offset that take positions and widths to between -1 and 1."""
        parts = np.array_split(np.arange(len(self.owners)), 1 + len(self.owners) // 4096)
        ends = [{name: (v.min((0, 1)), v.max((0, 1))) for name, v in self.numbers(rows).items()} for rows in parts]
        fitted = {}
        for name, ranged in RANGED.items():
            least = np.min([part[name][0] for part in ends], 0)
            most = np.max([part[name][1] for part in ends], 0)
            scale, offset = np.ones_like(least), np.zeros_like(least)
            scale[ranged] = 2 / (most - least)[ranged].clip(1e-3)
            offset[ranged] = -(scale * (most + least) / 2)[ranged]
            fitted[name] = scale, offset
        return fitted
