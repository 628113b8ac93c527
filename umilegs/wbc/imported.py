"""The two halves around an imported actor: UMI on Legs' observation and action."""

import copy

import numpy as np
import torch
from torch import Tensor

from umilegs.configs.paper import PaperSettings
from umilegs.configs.robot import JOINTS
from umilegs.configs.settings import ControllerSettings
from umilegs.envs.robot import Robot, as_tensor
from umilegs.wbc.controller import Memory, WholeBodyController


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
