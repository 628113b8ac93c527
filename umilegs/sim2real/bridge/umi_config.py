"""What a UMI server's checkpoint takes and gives. Nothing on the wire says it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import yaml
from msgspec import Meta

from umilegs.configs.runtime import BridgeSettings
from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.sim2real.bridge.protocol import MOST_POINTS, MOST_REQUEST_BYTES, Needs, decode_needs
from umilegs.sim2real.drivers.camera import PERIOD_S
from umilegs.trajectories.images import UMI_PIXELS
from umilegs.trajectories.recording import blaming
from umilegs.trajectories.relative import PoseForm, umi_pose_inputs

CAMERA = "camera0_rgb"
POSE_INPUTS = {name: values.shape[1:] for name, values in umi_pose_inputs(np.eye(4)[None], np.zeros(1), np.eye(4)).items()}
ACTION_NUMBERS = 10  # A position, two rows of a rotation and a width
FRAME_S, USUAL_STRIDE = 1 / 60, 3
MAX_YAML_BYTES, MAX_YAML_EVENTS, MAX_YAML_DEPTH = 2**20, 20_000, 20  # UMI's own is about 10 KB
MAX_PICTURE_BYTES = MOST_REQUEST_BYTES - 2**16  # The poses take the rest
REMEDY = "Pass the YAML that the server writes beside its checkpoint"
WHY_NOT = {
    "abs": "are places in the world that it was recorded in, and the robot cannot know where that is",
    "delta": "are steps from one pose to the next, which UMI's own training code does not encode rightly",
}


class Series(msgspec.Struct, frozen=True):
    """One input, or the actions, under UMI's names."""

    shape: tuple[int, ...]
    horizon: Annotated[int, Meta(ge=1, le=MOST_POINTS)]
    down_sample_steps: Annotated[float, Meta(ge=1, le=60)] = USUAL_STRIDE


class ShapeMeta(msgspec.Struct):
    obs: Annotated[dict[str, Series], Meta(min_length=1)]
    action: Series


class PoseRepr(msgspec.Struct):
    obs_pose_repr: str = "rel"  # As training takes a missing one. It encodes actions so too, whatever action_pose_repr says


class Dataset(msgspec.Struct):
    pose_repr: PoseRepr = msgspec.field(default_factory=PoseRepr)


class Task(Dataset, kw_only=True):
    shape_meta: ShapeMeta
    dataset: Dataset | None = None
    """What training was really given."""


class Config(msgspec.Struct):
    task: Task


@dataclass(frozen=True)
class UmiPolicy:
    pose_form: PoseForm
    ages_s: dict[str, tuple[float, ...]]
    """Of each input, oldest first. The server fails on an input that it does not know."""
    needs: Needs
    step_s: float
    """From one action to the next, as they are played."""
    actions: int | None
    """How many an answer has, if that is known."""


def plain_yaml(content: bytes) -> Any:
    """Texts, lists and maps only. No tag is obeyed, and aliases are refused, since a few can stand for billions of values."""
    depth = 0
    for count, event in enumerate(yaml.parse(content, yaml.BaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > MAX_YAML_DEPTH or count > MAX_YAML_EVENTS:
            raise yaml.YAMLError("it has aliases, or too many values or levels")
    return yaml.load(content, yaml.BaseLoader)


def read_task(path: Path) -> Task:
    content = read_limited(path, MAX_YAML_BYTES)
    try:
        return msgspec.convert(plain_yaml(content), Config, strict=False).task
    except (yaml.YAMLError, ValueError, OverflowError) as problem:
        raise UserError(f"{path} is not a UMI checkpoint's config ({str(problem)[:200]}). {REMEDY}.") from None


def checked_form(name: str) -> PoseForm:
    if name == "relative":
        return "relative"
    if name == "rel":
        return "rel"
    why = WHY_NOT.get(name, "are of no kind that UMI has")
    raise UserError(f"has `{name[:40]}` poses, which {why}. Use a checkpoint with `relative` or `rel` poses.")


def require_playable(inputs: dict[str, Series], action_shape: tuple[int, ...]) -> None:
    if others := sorted(inputs.keys() - POSE_INPUTS.keys() - {CAMERA}):
        raise UserError(f"needs {', '.join(others)[:200]}, which a robot with one arm and one camera does not give.")
    if action_shape != (ACTION_NUMBERS,):
        raise UserError(f"has actions of shape {action_shape}, and one arm takes ({ACTION_NUMBERS},).")
    for name, series in inputs.items():
        usual = POSE_INPUTS.get(name) or (3, *series.shape[-1:] * 2)
        if series.shape != usual or not series.shape:
            raise UserError(f"needs {name} of shape {series.shape}, and the robot gives {usual}.")
    if (camera := inputs.get(CAMERA)) and 4 * camera.horizon * 3 * camera.shape[-1] ** 2 > MAX_PICTURE_BYTES:
        raise UserError(f"needs more pictures, or larger ones, than fit in a request of {MOST_REQUEST_BYTES >> 20} MB.")


def policy_of(form: str, inputs: dict[str, Series], action: Series | None, slowing: float) -> UmiPolicy:
    pose_form = checked_form(form)
    require_playable(inputs, action.shape if action else (ACTION_NUMBERS,))
    frame_s = FRAME_S * slowing
    ages_s = {
        name: tuple(round(step * series.down_sample_steps * frame_s, 6) for step in reversed(range(series.horizon)))
        for name, series in inputs.items()
    }
    pose_ages_s = sorted({0.0}.union(*(ages for name, ages in ages_s.items() if name != CAMERA)), reverse=True)
    picture_ages_s = ages_s.get(CAMERA, ())
    if len(picture_ages_s) > 1 and picture_ages_s[-2] < PERIOD_S:
        raise UserError(
            f"needs pictures {1000 * picture_ages_s[-2]:.0f} ms apart, and the robot keeps one every {1000 * PERIOD_S:.0f}."
            f" Pass --bridge.slowing {np.ceil(10 * PERIOD_S / FRAME_S / inputs[CAMERA].down_sample_steps - 1e-6) / 10:g} or more."
        )
    pixels = inputs[CAMERA].shape[-1] if CAMERA in inputs else UMI_PIXELS
    with blaming("cannot be played, since"):
        needs = decode_needs(Needs(tuple(pose_ages_s), picture_ages_s, pixels))
    stride = action.down_sample_steps if action else USUAL_STRIDE
    return UmiPolicy(pose_form, ages_s, needs, stride * frame_s, action.horizon if action else None)


def require_agreement(settings: BridgeSettings, form: str, inputs: dict[str, Series]) -> None:
    """A setting that was changed from its default must say what the file says."""
    in_file: dict[str, set[Any]] = {
        "umi_poses": {form},
        "umi_history": {series.horizon for name, series in inputs.items() if name != CAMERA},
        "umi_pictures": {series.horizon for name, series in inputs.items() if name == CAMERA},
    }
    for name, values in in_file.items():
        if (given := getattr(settings, name)) != getattr(BridgeSettings(), name) and values != {given}:
            raise UserError(f"does not agree with bridge.{name} = {given}. Leave that setting out.")


def umi_policy(settings: BridgeSettings) -> UmiPolicy:
    if settings.umi_config:
        task = read_task(Path(settings.umi_config))
        form = (task.dataset or task).pose_repr.obs_pose_repr
        with blaming(settings.umi_config):
            require_agreement(settings, form, task.shape_meta.obs)
            return policy_of(form, task.shape_meta.obs, task.shape_meta.action, settings.slowing)
    if not settings.umi_poses:
        raise UserError(
            f"a UMI server does not say how its poses are meant. {REMEDY} as --bridge.umi-config,"
            " or give its obs_pose_repr as --bridge.umi-poses."
        )
    inputs = {name: Series(shape, settings.umi_history) for name, shape in POSE_INPUTS.items()}
    inputs[CAMERA] = Series((3, UMI_PIXELS, UMI_PIXELS), settings.umi_pictures)
    with blaming("the UMI server's checkpoint"):
        return policy_of(settings.umi_poses, inputs, None, settings.slowing)
