import subprocess

import pytest
import torch

import umilegs
from umilegs.configs.layers import overridden
from umilegs.configs.recipes import fine_tuning
from umilegs.configs.settings import Settings
from umilegs.envs.robot import Robot
from umilegs.trajectories.generator import generate_episodes
from umilegs.wbc import run as runs
from umilegs.wbc.networks import stored_networks
from umilegs.wbc.trainer import Trainer

pytestmark = pytest.mark.needs("llvm")
CPU = torch.device("cpu")
SMALL = overridden(Settings(), {"motions": {"generated": 16}, "ppo": {"robots": 64}}, "test")


def trained(run, iterations):
    run.settings = overridden(run.settings, {"iterations": iterations}, "test")
    run.folder.mkdir(exist_ok=True)
    runs.train(run, trainer := runs.begin(run, CPU), lambda _: None, lambda: False)
    return trainer.networks()


def same(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)


def test_training_lowers_the_error():
    trainer = Trainer(Robot(), overridden(Settings(), {"motions": {"generated": 256}}, "test"), [], CPU)
    history = [trainer.iterate() for _ in range(180)]

    def mean(name, iterations):
        return torch.stack([figures[name] for figures in iterations]).mean()

    early, late = history[10:30], history[-20:]  # The first few only cover the glide
    assert mean("position_cm", late) < 0.6 * mean("position_cm", early)
    assert mean("orientation_deg", late) < 0.6 * mean("orientation_deg", early)


def test_a_seed_gives_one_run_whether_or_not_it_is_resumed(tmp_path):
    recorded = generate_episodes(2, 7)
    straight = trained(runs.Run(tmp_path / "straight", SMALL, recorded), 6)
    halfway = trained(runs.Run(tmp_path / "resumed", SMALL, recorded), 3)
    assert same(straight, trained(runs.reopen(tmp_path / "resumed"), 6))
    assert not same(straight, halfway)
    assert not same(halfway, trained(runs.Run(tmp_path / "other", overridden(SMALL, {"seed": 1}, "test"), recorded), 3))


def test_a_non_finite_update_is_skipped():
    trainer = Trainer(Robot(), SMALL, [], CPU)
    trainer.iterate()
    before = [parameter.clone() for parameter in trainer.ppo.actor.parameters()]
    trainer.ppo.storage.returns[:] = torch.nan
    assert trainer.ppo.update()[0]["skipped_updates"] == 1
    assert all(map(torch.equal, before, trainer.ppo.actor.parameters(), strict=True))
    assert trainer.iterate()["skipped_updates"] == 0


def test_a_hopeless_run_stops_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "REPORT_SECONDS", 0)
    run = runs.Run(tmp_path, SMALL)
    trainer = runs.begin(run, CPU)
    trainer.ppo.entropy_coef = torch.nan
    with pytest.raises(ValueError, match="gradients are no longer finite"):
        runs.train(run, trainer, lambda _: None, lambda: False)


def test_fine_tuning_starts_from_the_controllers_skill():
    bundled = umilegs.load_controller()
    settings = fine_tuning(SMALL, overridden(Settings(), bundled.description.training.settings, "test"))
    rewards = []
    for adopts in (False, True):
        trainer = Trainer(Robot(), settings, [], CPU, bundled.description.training.samples)
        if adopts:
            trainer.adopt(stored_networks(bundled))
        rewards.append(sum(trainer.iterate()["reward"] for _ in range(12)) / 12)
    assert rewards[1] > max(rewards[0] + 0.2, 0.35)


RANK_SCRIPT = """
import sys, torch
from umilegs.configs.recipes import overridden
from umilegs.configs.settings import Settings
from umilegs.envs.robot import Robot
from umilegs.wbc.trainer import Trainer
torch.distributed.init_process_group("gloo")
settings = overridden(Settings(), {"motions": {"generated": 16}, "ppo": {"robots": 64}}, "")
trainer = Trainer(Robot(), settings, [], torch.device("cpu"))
for _ in range(3):
    trainer.iterate()
torch.save((trainer.networks(), trainer.fleet.rows), f"{sys.argv[1]}/{trainer.rank}.pt")
"""


def test_two_ranks_simulate_different_robots_and_keep_equal_weights(tmp_path, torchrun):
    (script := tmp_path / "ranks.py").write_text(RANK_SCRIPT)
    subprocess.run([*torchrun, script, tmp_path], check=True, timeout=240)
    (weights, robots), (other_weights, other_robots) = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    assert same(weights, other_weights)
    assert not same(robots, other_robots)
