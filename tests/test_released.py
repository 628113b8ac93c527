"""What an earlier release stored. The run in `released/` is the work of commit 9064cff."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import umilegs
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.settings import Settings
from umilegs.sim2real.replay import Replay, replay
from umilegs.sim2real.sections import carries
from umilegs.wbc import run as runs
from umilegs.wbc.networks import actor_of, stored_networks

CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("released") / "run-9064cff.zip").extractall(tmp_path)
    return tmp_path


def test_a_controller_of_format_3_still_runs(folder):
    controller = umilegs.load_controller(folder / "controller.onnx")
    assert controller.metadata("umilegs.format") == "3" and not controller.feels_force
    trial = replay(Replay(controller.path, carries(1, 0)[0].between(0, 4), (0, 0), 0.016, "mocap"))
    assert trial.failure is None and trial.ticks[:, 0].mean() < 0.05
    assert np.isnan(controller.tool_force_w).all()


@pytest.mark.needs("llvm")
def test_a_run_resumes_with_all_that_it_had_learned(folder):
    run = runs.reopen(folder)
    assert with_file(Settings(), folder / "settings.toml") == run.settings
    trainer = runs.begin(run, CPU)
    learned = stored_networks(umilegs.load_controller(folder / "controller.onnx"))
    assert all(torch.equal(learned[name], values) for name, values in trainer.networks().items())
    before = trainer.iteration
    figures = trainer.iterate()
    assert trainer.iteration == before + 1 > 1 and figures["skipped_updates"] == 0 and figures["reward"] > 0


@pytest.mark.needs("llvm")
def test_a_controller_of_format_3_is_made_rugged_without_changing_what_its_network_does(folder):
    parent = umilegs.load_controller(folder / "controller.onnx")
    settings = overridden(Settings(), parent.description.training.settings, "test")
    learned = stored_networks(parent)
    run = runs.Run(folder, overridden(settings, {"controller": {"rugged": True}}, "test"), first_networks=learned)
    trainer = runs.begin(run, CPU)
    features, old_actor = trainer.observations["actor"], actor_of(learned, "swish")
    actions = old_actor(features[:, : old_actor[0].in_features])
    assert torch.allclose(trainer.averaged_actor(features)[:, : actions.shape[1]], actions, atol=1e-5)
    assert trainer.iterate()["skipped_updates"] == 0
