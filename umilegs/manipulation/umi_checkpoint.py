"""UMI's own .ckpt files, read without UMI, OmegaConf or dill, and without running anything that they name."""

import re
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from umilegs.configs.policy import PolicyShape
from umilegs.errors import UserError
from umilegs.trajectories.recording import UMI_HZ

MOST_NODES = 100_000
RENAMES = {
    r"obs_encoder\.key_model_map\.(\w+)\.": r"encoders.\1.backbone.",
    r"model\.": "unet.",
    r"normalizer\.params_dict\.(\w+)\.(scale|offset)$": r"\2.\1",
}
NODES = ("dictconfig.DictConfig", "listconfig.ListConfig", "base.ContainerMetadata", "base.Metadata", "nodes.AnyNode")
NODES_OF_A_TYPE = tuple(f"nodes.{kind}Node" for kind in ("String", "Integer", "Float", "Boolean"))


def stand_ins() -> list[Any]:
    """Inert classes, a fresh one for each name, that only keep the state that they are given."""
    names = [*(f"omegaconf.{name}" for name in NODES + NODES_OF_A_TYPE), "typing.Any"]
    functions: list[Any] = [(lambda *_: {}, "collections.defaultdict"), (lambda *_: None, "dill._dill._load_type")]
    return [(type("Node", (), {}), name) for name in names] + functions


def plain(config: Any) -> Any:
    budget = iter(range(MOST_NODES))  # A small pickle can name one node many times

    def value_of(node: Any) -> Any:
        next(budget)
        content = getattr(node, "_content", getattr(node, "_val", node))
        if isinstance(content, dict):
            return {key: value_of(child) for key, child in content.items()}
        return [value_of(child) for child in content] if isinstance(content, list) else content

    return value_of(config)


def require_supported(policy: dict[str, Any]) -> None:
    kind = policy["_target_"].rpartition(".")[2]
    encoder = policy.get("obs_encoder", {})
    scheduler = policy["noise_scheduler"]
    unsupported = {
        f"a {kind}": kind != "DiffusionUnetTimmPolicy",
        f"the encoder {encoder.get('model_name')}, which is no ViT": not str(encoder.get("model_name")).startswith("vit"),
        f"the global_pool {encoder.get('global_pool')}": encoder.get("global_pool"),
        f"the scheduler {scheduler['_target_']}": not scheduler["_target_"].endswith(".DDIMScheduler"),
        "a scheduler with steps_offset or without set_alpha_to_one": scheduler.get("steps_offset")
        or not scheduler.get("set_alpha_to_one", True),
        "a U-Net without cond_predict_scale": not policy.get("cond_predict_scale", True),
        "inpaint_fixed_action_prefix": policy.get("inpaint_fixed_action_prefix"),
    }
    if found := next((what for what, holds in unsupported.items() if holds), None):
        raise UserError(f"has {found}. Only UMI's DiffusionUnetTimmPolicy with a ViT and DDIM is supported")


def shape_of(config: dict[str, Any]) -> PolicyShape:
    policy, task = config["policy"], config["task"]
    require_supported(policy)
    meta, scheduler = policy.get("shape_meta") or task["shape_meta"], policy["noise_scheduler"]

    def series(about: dict[str, Any]) -> dict[str, Any]:
        return {"steps": about["horizon"], "step_s": about.get("down_sample_steps", 1) / UMI_HZ, "shape": about["shape"]}

    first = (policy["obs_encoder"].get("transforms") or [{}])[0]
    described = {
        "inputs": {
            name: series(about)
            for name, about in meta["obs"].items()
            if about.get("type") == "rgb" or not about.get("ignore_by_policy")
        },
        "actions": series(meta["action"]),
        # Training encodes the actions this way too, whatever action_pose_repr says, and takes `rel` if it is missing.
        "pose_form": (task.get("dataset", {}).get("pose_repr") or task.get("pose_repr") or {}).get("obs_pose_repr", "rel"),
        "encoder": policy["obs_encoder"]["model_name"],
        "crop": first["ratio"] if first.get("type") == "RandomCrop" else 1,
        "widths": policy.get("down_dims", (256, 512, 1024)),
        "step_features": policy.get("diffusion_step_embed_dim", 256),
        "kernel": policy.get("kernel_size", 5),
        "groups": policy.get("n_groups", 8),
        "noise_levels": scheduler["num_train_timesteps"],
        "denoising_steps": min(16, scheduler["num_train_timesteps"]),  # As all of UMI's evaluation scripts force
        "schedule": scheduler.get("beta_schedule", "linear"),
        "betas": (scheduler.get("beta_start", 1e-4), scheduler.get("beta_end", 0.02)),
        "prediction": scheduler.get("prediction_type", "epsilon"),
        "clips": scheduler.get("clip_sample", True),
    }
    return msgspec.convert(described, PolicyShape)


def read_umi_checkpoint(path: Path) -> tuple[PolicyShape, dict[str, Tensor]]:
    try:
        with torch.serialization.safe_globals(stand_ins()):
            stored = torch.load(path, "cpu", weights_only=True, mmap=True)
        config = plain(stored["cfg"])
        shape = shape_of(config)
        weights = stored["state_dicts"]["ema_model" if config["training"]["use_ema"] else "model"]
        renamed = {
            re.sub(old, new, name, count=1): value
            for name, value in weights.items()
            for old, new in RENAMES.items()
            if re.match(old, name)
        }
    except UserError:
        raise
    except msgspec.ValidationError as problem:
        raise UserError(f"has a setting that is not supported: {str(problem).replace('$.', '')}") from None
    except Exception as problem:  # A broken pickle can raise anything
        if named := re.search(r"GLOBAL (\S+)", str(problem)):
            raise UserError(f"names {named[1]}, which could run code, and which UMI's checkpoints do not") from None
        raise UserError(
            "is cut short, or is not a policy. Pass UMI's .ckpt, or the policy.safetensors of `policy train`"
        ) from None
    return shape, renamed
