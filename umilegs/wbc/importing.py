"""A controller that UMI on Legs trained in Isaac Gym, as one of our files."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.paper import PaperSettings
from umilegs.configs.robot import JOINTS, TICK_S
from umilegs.configs.settings import ControllerSettings
from umilegs.envs.maths.record import padded
from umilegs.envs.robot import Robot, as_tensor
from umilegs.errors import UserError
from umilegs.files import require_file
from umilegs.trajectories.formats.unpickle import load_pickle
from umilegs.wbc.controller import Memory, WholeBodyController
from umilegs.wbc.loading import MOST_BYTES
from umilegs.wbc.networks import actor_of

STATE_INPUTS, INPUTS_A_TARGET = 60, 9
USUAL_TIMES_S = {1: (0,), 4: (0.02, 0.04, 0.06, 1), 8: (-0.06, -0.04, -0.02, 0, 0.02, 0.04, 0.06, 1)}


class ImportedController(WholeBodyController):
    """Its targets are not clipped, since it learned to use those past a joint's range. The runtime limits their torque."""

    most_feature = 100.0

    def __init__(self, robot: Robot, paper: PaperSettings) -> None:
        robot = copy.copy(robot)
        robot.kp, robot.kd, robot.default_pose = map(as_tensor, (paper.kp, paper.kd, paper.default_pose))
        super().__init__(
            robot,
            ControllerSettings(features="paper", activation="elu", estimator=paper.estimator, arm_prior=False, gait_prior=False),
        )
        self.paper, self.paper_ahead = paper, torch.arange(len(paper.target_times_s))
        self.preview_s = as_tensor(np.resize(paper.target_times_s, len(self.preview_s)))

    def act(self, memory: Memory, action: Tensor) -> Memory:
        action = action.clamp(-self.most_feature, self.most_feature)
        command = self.robot.default_pose + torch.tensor(self.paper.action_scale) * action
        return memory.replace(action=torch.cat([action, torch.zeros(len(memory.action) - JOINTS)]), command=command)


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


def read_config(path: Path) -> dict[str, Any]:
    """Changes to PaperSettings."""

    def numbers(value: Any) -> Any:
        return np.asarray(value.get("data", value.get("fill_value")) if isinstance(value, dict) else value, float)

    stored = load_pickle(path)
    try:
        control, task, states = (env := stored["env"])["controller"], env["tasks"]["reaching"], env["state_obs"]
        period_s = env["cfg"]["sim"]["dt"] * control["decimation_count"]
        usual = (env["obs_history_len"], task.get("position_obs_encoding", "linear"), len(states), round(period_s, 6))
        names = {"default_pose": "offset", "action_scale": "scale", "kp": "kp", "kd": "kd"}
        changes = {ours: np.broadcast_to(numbers(control[theirs]), JOINTS).tolist() for ours, theirs in names.items()} | {
            "position_scale": task["pos_obs_scale"],
            "orientation_scale": task["orn_obs_scale"],
            "position_clip_m": task.get("pos_obs_clip") or PaperSettings().position_clip_m,
            "target_times_s": numbers(task["target_obs_times"]).tolist(),
            "from_base": task.get("target_relative_to_base", False),
            "state_scales": [numbers(states[name].get("scale") or 1).item() for name in sorted(states)],
        }
    except (LookupError, TypeError, ValueError, AttributeError) as problem:
        raise UserError(f"{path} is not laid out as UMI on Legs' config ({problem!r}). Move it away, and give options.") from None
    if usual != (1, "linear", 4, TICK_S):
        raise UserError(
            f"{path} has a history, position encoding, count of state terms and period of {usual}. Only the usual import."
        )
    return changes
