"""The GPU is held to the CPU."""

import pytest
import torch

from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings, TaskSettings
from umilegs.envs.physics.compiled import CompiledPhysics
from umilegs.envs.physics.interface import Drive, RobotState
from umilegs.envs.physics.mujoco_batch import MujocoPhysics
from umilegs.envs.randomise import random_physique
from umilegs.envs.robot import Robot
from umilegs.wbc import run as runs
from umilegs.wbc.trainer import Trainer

pytestmark = pytest.mark.needs("gpu")
GPU = torch.device("cuda", 0)
SMALL = overridden(Settings(), {"motions": {"generated": 256}}, "test")


def test_physics_stands_as_mujoco_does(robot):
    physique = torch.stack([random_physique(robot, TaskSettings(), torch.ones(())).pack() for _ in range(16)])
    start = RobotState.zeros().replace(
        base_pos_w=torch.tensor([0, 0, robot.standing_height_m]), base_quat_w=torch.eye(4)[0], joint_pos=robot.default_pose
    )
    drive = torch.zeros(16, Drive.width())
    Drive.unpack(drive).joint_targets[:] = robot.default_pose + 0.03 * torch.randn(16, 1, 18)
    ends = []
    for physics in (CompiledPhysics(robot, GPU), MujocoPhysics(robot, 16)):
        state = start.pack().repeat(16, 1).to(GPU)
        for _ in range(50):
            state = physics.step(state, physique.to(GPU), drive.to(GPU))
        ends.append(RobotState.unpack(state))
    assert (ends[0].joint_pos - ends[1].joint_pos).abs().max() < 0.02
    assert (ends[0].base_pos_w - ends[1].base_pos_w).abs().max() < 0.005


def test_training_lowers_the_error_and_never_waits_for_the_device():
    trainer = Trainer(Robot(), SMALL, [], GPU)
    errors_cm = [trainer.iterate()["position_cm"] for _ in range(3)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        errors_cm += [trainer.iterate()["position_cm"] for _ in range(177)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(errors_cm[-20:]).mean() < 0.6 * torch.stack(errors_cm[10:30]).mean()


def test_a_run_resumes_with_its_weights_and_goes_on_learning(tmp_path):
    run = runs.Run(tmp_path, overridden(SMALL, {"iterations": 3}, "test"))
    runs.train(run, first := runs.begin(run, GPU), lambda _: None, lambda: False)
    second = runs.begin(runs.reopen(tmp_path), GPU)
    torch.testing.assert_close(second.networks(), first.networks(), rtol=0, atol=0)
    assert second.iterate()["skipped_updates"] == 0
    assert not torch.equal(second.networks()["log_std"], first.networks()["log_std"])
