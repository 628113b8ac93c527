"""A controller that UMI on Legs trained in Isaac Gym, as one of our files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from umilegs.configs.layers import overridden
from umilegs.configs.paper import PaperSettings
from umilegs.configs.robot import JOINTS, TICK_S
from umilegs.envs.maths.record import padded
from umilegs.envs.robot import Robot
from umilegs.errors import UserError
from umilegs.files import require_file, require_free
from umilegs.trajectories.episode import Floats
from umilegs.trajectories.formats.unpickle import load_pickle
from umilegs.wbc.export import export_controller
from umilegs.wbc.imported import ImportedController
from umilegs.wbc.loading import IMPORTED, MOST_BYTES, Provenance
from umilegs.wbc.networks import actor_of

CONFIG = "config.pkl"
STATE_INPUTS, INPUTS_A_TARGET = 60, 9
STATE_TERMS = ["dof_pos", "dof_vel", "local_root_gravity", "root_ang_vel"]  # In the order that the actor sees them
FIXED_ASSUMPTIONS = (
    "It is taken to be for the Go2 with the ARX5, with joints in the order FL, FR, RL, RR, arm, and ELU between its layers.",
    "Inputs and actions are clipped at 100. Torque limits and delays are the robot's own, and not those of its training.",
)
USUAL_TIMES_S = {1: (0,), 4: (0.02, 0.04, 0.06, 1), 8: (-0.06, -0.04, -0.02, 0, 0.02, 0.04, 0.06, 1)}


def read_actor(path: Path) -> tuple[torch.nn.Module, int]:
    """And how many targets it sees."""
    require_file(path, MOST_BYTES)
    try:
        actor = actor_of(torch.load(path, "cpu", weights_only=True)["model_state_dict"], "elu")
        linear = [layer for layer in actor if isinstance(layer, torch.nn.Linear)]
        targets, spare = divmod(linear[0].in_features - STATE_INPUTS, INPUTS_A_TARGET)
        is_sound = actor(torch.ones(linear[0].in_features)).isfinite().sum() == linear[-1].out_features == JOINTS
    except Exception:  # torch.load's errors share no narrower base
        raise UserError(f"{path} is cut short, or holds more than weights. Pass the model.pt of a UMI-on-Legs run.") from None
    if spare or targets < 1 or not is_sound:
        raise UserError(f"{path} is not a finite actor with 60 + 9 inputs a target and {JOINTS} outputs, as UMI on Legs' are.")
    linear[0].weight = torch.nn.Parameter(padded(linear[0].weight.detach()))  # As the features are
    return actor, targets


def without_hydra_keys(section: dict[str, Any]) -> dict[str, Any]:
    """Such as `_target_` and `_convert_`, which say how to build a section and are no part of it."""
    return {key: value for key, value in section.items() if not (key.startswith("_") and key.endswith("_"))}


def numbers(value: Any) -> Floats:
    """Hydra describes a tensor by its data, or by the value that fills it."""
    return np.asarray(value.get("data", value.get("fill_value")) if isinstance(value, dict) else value, float)


def unusual_parts(stored: dict[str, Any]) -> list[str]:
    """What an imported controller cannot reproduce."""
    env, actor = stored["env"], stored.get("runner", {}).get("alg", {}).get("actor_critic", {}).get("actor", {})
    control, task, states = env["controller"], env["tasks"]["reaching"], without_hydra_keys(env["state_obs"])
    offsets = {name: numbers(term["offset"]) for name, term in states.items() if term.get("offset") is not None}
    usual_offsets = {"dof_pos": numbers(control["offset"])}
    layers = {layer["_target_"].rpartition(".")[2] for layer in actor.get("_args_", ())}
    checks = {
        f"a history of {env['obs_history_len']}": env["obs_history_len"] == 1,
        "another position encoding than linear": task.get("position_obs_encoding", "linear") == "linear",
        f"the state terms {', '.join(states)}": sorted(states) == STATE_TERMS,
        "state offsets other than the default pose": all(
            np.allclose(own, usual_offsets.get(name, 0)) for name, own in offsets.items()
        ),
        f"a period other than {TICK_S} s": round(env["cfg"]["sim"]["dt"] * control["decimation_count"], 6) == TICK_S,
        f"the layers {', '.join(sorted(layers))}": layers <= {"Linear", "ELU"},
        "another controller than one of positions": control.get("_target_", "PositionController").endswith("PositionController"),
        f"the tool {task.get('link_name')}": task.get("link_name", "end_effector") == "end_effector",
    }
    return [part for part, is_usual in checks.items() if not is_usual]


def read_config(path: Path) -> dict[str, Any]:
    """Changes to PaperSettings."""
    stored = load_pickle(path)
    try:
        unusual = unusual_parts(stored)
        control, task = stored["env"]["controller"], stored["env"]["tasks"]["reaching"]
        states = without_hydra_keys(stored["env"]["state_obs"])
        names = {"default_pose": "offset", "action_scale": "scale", "kp": "kp", "kd": "kd"}
        changes = {ours: np.broadcast_to(numbers(control[theirs]), JOINTS).tolist() for ours, theirs in names.items()} | {
            "position_scale": task["pos_obs_scale"],
            "orientation_scale": task["orn_obs_scale"],
            "position_clip_m": task.get("pos_obs_clip") or PaperSettings().position_clip_m,
            "target_times_s": numbers(task["target_obs_times"]).tolist(),
            "from_base": task.get("target_relative_to_base", False),
            "state_scales": [
                1 if (scale := states[name].get("scale")) is None else numbers(scale).item() for name in sorted(states)
            ],
        }
    except (LookupError, TypeError, ValueError, AttributeError) as problem:
        raise UserError(f"{path} is not laid out as UMI on Legs' config ({problem!r}). Move it away, and give options.") from None
    if unusual:
        raise UserError(f"{path} has {' and '.join(unusual)}. Only UMI on Legs' usual observation and network can be imported.")
    return changes


@dataclass
class Imported:
    settings: PaperSettings
    origins: dict[str, str]
    """For each setting: "option", "config.pkl" or "assumed"."""
    notes: list[str]


def import_controller(model: Path, out: Path, given: dict[str, Any]) -> Imported:
    """Writes `out`. The settings that are `given` override those of a config.pkl beside the model."""
    require_free(out)
    (actor, targets), config = read_actor(model), model.with_name(CONFIG)
    configured = read_config(config) if config.exists() else {}
    paper = PaperSettings(target_times_s=USUAL_TIMES_S.get(targets, ()))
    paper = overridden(overridden(paper, configured, str(config)), given, "on the command line")
    if not paper.position_scale:
        raise UserError(
            f"there is no {config} to give the position scale. Pass --position-scale: the released checkpoints need 2 to 4."
        )
    if len(paper.target_times_s) != targets:
        raise UserError(f"{model} sees {targets} targets. Pass that many --target-times-s.")
    provenance = Provenance({IMPORTED: msgspec.to_builtins(paper)}, 0, 0, "Isaac Gym", [])
    export_controller(out, ImportedController(Robot(), paper), actor, actor.state_dict(prefix="actor."), provenance)
    origins = (
        dict.fromkeys(paper.__struct_fields__, "assumed") | dict.fromkeys(configured, CONFIG) | dict.fromkeys(given, "option")
    )
    return Imported(paper, origins, list(FIXED_ASSUMPTIONS))
