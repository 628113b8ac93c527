"""Starting and resuming a run: every option works or is refused, and no controller is lost."""

import math
import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from scipy.spatial.transform import Rotation
from takes import HEADER, as_text, reach, table_of

import umilegs
from umilegs.cli import train
from umilegs.cli.commands import build_parser
from umilegs.configs.settings import Settings, TaskSettings
from umilegs.errors import UserError
from umilegs.sim2real.check import choose_episodes, expected_delays_s
from umilegs.wbc import results
from umilegs.wbc import run as runs
from umilegs.wbc.loading import BUNDLED

pytestmark = pytest.mark.usefixtures("elsewhere")
RELEASED = Path(__file__).with_name("released") / "run-9064cff.zip"


def parsed(arguments):
    return build_parser().parse_args(["train", *arguments.split()])


def stored(arguments, monkeypatch):
    """As if the run had begun, and been reopened."""
    run = train.new_run(parsed(arguments))
    monkeypatch.setattr(runs, "reopen", lambda _: replace(run))


@pytest.mark.parametrize(
    ("first", "again", "refused"),
    [
        ("--recipe paper --seed 3", "--recipe paper --seed 3 --minutes 20", None),
        ("--recipe paper", "--recipe quick", "recipe"),
        ("--from bundled --recipe full", "--from bundled --recipe full", None),
        ("--seed 1", "--from bundled", "--from"),
        ("--data take.csv", "--data take.csv", None),
        ("--data take.csv", "--data take.csv --rate 70", "data"),
    ],
)
def test_resuming_takes_the_first_command_again_and_no_other(first, again, refused, monkeypatch):
    Path("take.csv").write_text(as_text(table_of(reach()), HEADER))
    stored(first, monkeypatch)
    if refused:
        with pytest.raises(UserError, match=f"cannot change the run's {refused}"):
            train.resumed_run(parsed(f"--resume {again}"))
    else:
        assert train.resumed_run(parsed(f"--resume {again}")).settings.ppo == train.new_run(parsed(first)).settings.ppo


def test_a_bare_resume_passes_over_a_policys_newer_run():
    zipfile.ZipFile(RELEASED).extractall("runs/controller")
    os.utime("runs/controller/checkpoint.pt", (0, 0))
    Path("runs/policy").mkdir()
    torch.save({"format": 1, "step": 3}, "runs/policy/checkpoint.pt")
    assert train.resumed_run(parsed("--resume")).folder == Path("runs/controller")


def test_fine_tuning_takes_a_named_recipes_task_and_a_given_noise():
    run = train.new_run(parsed("--from bundled --recipe paper --ppo.initial-std 0.6"))
    assert run.settings.reward.shape == "paper" and run.settings.task.episode_s == 7
    assert run.first_networks["log_std"].tolist() == pytest.approx([math.log(0.6)] * len(run.first_networks["log_std"]))


def test_the_best_controller_outlives_a_worse_one():
    folder, contents = Path(), []
    for number, score in enumerate([(True, 95, 0.9), (True, 95, 0.7), (False, 100, 0.5), (False, 0, None)]):
        results.export_path(folder).write_bytes(content := bytes([number]))
        contents.append(content)
        assert Path("controller.onnx").read_bytes() == contents[max(number - 1, 0)]
        results.keep(Path("unchecked.onnx" if number else "controller.onnx"), results.Score(*score))
        assert Path("controller.onnx").read_bytes() == content
    assert Path("best.onnx").read_bytes() == contents[1] and not Path("unchecked.onnx").exists()


def test_a_controller_that_was_never_scored_is_kept_too():
    shutil.copy(BUNDLED, "controller.onnx")
    (path := results.export_path(Path())).write_bytes(b"new")
    results.keep(path, results.Score(True, 100, 0.5))
    assert [kept.read_bytes() for kept in Path().glob("controller-*.onnx")] == [BUNDLED.read_bytes()]


def test_a_shifted_and_turned_copy_of_what_was_trained_on_is_not_held_out():
    controller, episode = umilegs.load_controller(), reach()
    controller.description.training.outlines = [episode.outline()]
    copy = episode.moved(Rotation.from_euler("z", 1), (3, -2, 0.1))
    other = replace(episode, tool_pos_w=1.1 * episode.tool_pos_w)
    assert [choose_episodes(controller, [each], Settings(), 2, 0)[2] for each in (copy, other)] == [False, True]


@pytest.mark.parametrize(
    ("trained_ms", "checked_s"), [((8, 24), (0.012, 0.02)), ((25, 38), (0.029, 0.034)), ((9, 11), (0.01, 0.01))]
)
def test_the_check_uses_the_delays_that_were_trained_for(trained_ms, checked_s):
    assert expected_delays_s(TaskSettings(motor_delay_ms=trained_ms)) == pytest.approx(checked_s)
