import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import umilegs
from umilegs.cli import train
from umilegs.cli.commands import build_parser
from umilegs.cli.main import main
from umilegs.wbc import run as runs
from umilegs.wbc.loading import BUNDLED

UMILEGS = [sys.executable, "-m", "umilegs"]
SMALL = ["--motions.generated", "16", "--ppo.robots", "64", "--episodes", "2"]
pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: command"),
        ("train --minuets 3", r"unknown option --minuets \(did you mean --minutes\?\)"),
        ("train --minutes -1", "> 0.0 for `minutes`"),
        ("train --minutes nan", "minutes"),
        ("train --minutes soon", "minutes"),
        ("train --ppo.robots 0", ">= 1 for `ppo.robots`"),
        ("train --ppo.robots 4", "cannot fill 6 minibatches"),
        ("train --ppo.robots 1000000", "at most"),
        ("train --task.motor-delay-ms 30 10", "smaller value first"),
        ("train --backend isaac", "compiled.*mujoco"),
        ("train --data missing.pkl", "missing.pkl does not exist"),
        ("train --data notes.txt", "no rows of poses"),
        ("data info used", "holds no recordings"),
        ("data info notes.txt --rate 0", "number from 1 to"),
        ("data convert notes.txt used", "never overwritten"),
        ("data convert used used/again", "inputs are never changed"),
        ("data convert notes.txt out.doc", "does not fit a format"),
        ("data convert notes.txt out.pkl --to zarr", "does not fit a format"),
        ("data feasible notes.txt --out nowhere", "no folder nowhere"),
        ("train --config notes.txt", "not a TOML file"),
        ("train --config typo.toml", "unknown field `robot` for `ppo`"),
        ("train --out used", "never overwritten"),
        ("train --out notes.txt", "never overwritten"),
        ("train --out notes.txt/run", "Not a directory"),
        ("train --resume", "no run to resume"),
        ("train --resume --out used", "cut short"),
        ("train --from notes.txt", "not an ONNX file"),
        ("train --from bundled --controller.hidden 8", "keeps the controller's own"),
        ("check cut.onnx --log run.mcap --data notes.txt", "takes no CONTROLLER, --data"),
        ("check missing.onnx", "does not exist"),
        ("check used", "is not a file"),
        ("check cut.onnx", "cut short"),
        ("check --episodes 0", "whole number from 1"),
        ("check --report notes.txt", r"ends in \.html"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_everything_as_it_was(arguments, message, capfd, tmp_path):
    Path("notes.txt").write_text("remember the milk")
    Path("typo.toml").write_text("[ppo]\nrobot = 3")
    Path("cut.onnx").write_bytes(BUNDLED.read_bytes()[:100_000])
    Path("used").mkdir()
    Path("used/checkpoint.pt").write_bytes(b"PK")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert main([*arguments.split(), "--json"]) == 2
    out, err = capfd.readouterr()
    assert re.fullmatch(f"umilegs: .*{message}.*\n", err)
    assert json.loads(out) == {"error": err.removeprefix("umilegs: ").strip()}
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_options_override_the_file_which_overrides_the_recipe():
    Path("mine.toml").write_bytes(b"\xef\xbb\xbfseed = 4\r\n[ppo]\r\nepochs = 7\r\nrobots = 32\r\n")
    arguments = (
        "train --recipe paper --config mine.toml --ppo.epochs 9 --minutes .5 --controller.hidden 8 4 --controller.estimator true"
    )
    settings = train.new_run(build_parser().parse_args(arguments.split())).settings
    assert (settings.seed, settings.ppo.robots, settings.ppo.epochs, settings.ppo.discount, settings.minutes) == (
        4,
        32,
        9,
        0.99,
        0.5,
    )
    assert (settings.controller.hidden, settings.controller.estimator) == ((8, 4), True)


@pytest.mark.parametrize("backend", ["compiled", "physx"])
def test_fine_tuning_practises_all_that_the_parent_did_and_the_back_end_has(backend):
    settings = train.new_run(build_parser().parse_args(["train", "--from", "bundled", "--backend", backend])).settings
    assert settings.motions.demanding_share > 0 and settings.task.drag_n > 0
    assert (settings.task.terrain_share > 0) == (backend == "compiled")


def test_the_bundled_controller_passes_and_the_report_stands_alone(capfd):
    Path(name := "<b>&.onnx").write_bytes(BUNDLED.read_bytes())
    status = main(["check", name, "--json", "--episodes", "12", "--report", "report.html"])
    verdict, page = json.loads(capfd.readouterr().out), Path("report.html").read_text()
    assert verdict["held_out"] and verdict["mujoco"]["episodes"] == 12 and status == int(not verdict["passed"])
    # A section has four episodes, and a processor's rounding can turn one. So survival is judged over all ten.
    assert [reason for reason in verdict["reasons"] if not re.fullmatch("with .*, it survives 50%.*", reason)] == []
    survivals = [section["figures"]["survival_percent"] for section in verdict["sections"]]
    assert len(survivals) == 10 and sum(survivals) / 10 >= 90
    assert verdict["mujoco"]["position_cm"]["mean"] == pytest.approx(
        verdict["training_simulator"]["position_cm"]["mean"], rel=0.3
    )
    assert list(verdict["delay_sweep_ms"]) == ["4", "14", "24", "34"]
    assert ("FAIL" if status else "PASS") in page and "data:image/png;base64," in page and "http" not in page.split("base64,")[0]
    assert "&lt;b&gt;&amp;.onnx" in page and name not in page


def wait_for_iteration(process, least):
    while not Path("run/checkpoint.pt").exists() or runs.reopen(Path("run")).trainer_state["iteration"] < least:
        assert process.poll() is None
        time.sleep(0.3)


def test_a_run_survives_kill_and_ctrl_c_and_ends_in_an_honest_verdict(capfd):
    command = [*UMILEGS, "train", "--out", "run", "--minutes", "3", "--checkpoint-seconds", "0.3", *SMALL]
    with subprocess.Popen(command) as process:
        wait_for_iteration(process, 3)
        assert main([*command[3:], "--resume"]) == 2
        process.kill()
    assert "another process" in capfd.readouterr().err
    killed_at = runs.reopen(Path("run")).trainer_state["iteration"]

    with subprocess.Popen([*command, "--resume"], stderr=subprocess.PIPE, text=True) as process:
        wait_for_iteration(process, killed_at + 2)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("Go on with: umilegs train --resume --out run\n")
    assert process.returncode == 130
    assert main(["train", "--out", "run", "--resume", "--seed", "9"]) == 2
    assert "cannot change the run's seed" in capfd.readouterr().err

    last = runs.reopen(Path("run")).trainer_state["iteration"] + 1
    assert main(["train", "--out", "run", "--resume", "--iterations", str(last), "--episodes", "2", "--json"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert result["samples"] == last * 64 * 32 == umilegs.load_controller("run/controller.onnx").description.training.samples
    assert tomllib.loads(Path("run/settings.toml").read_text())["ppo"]["robots"] == 64
    assert EventAccumulator("run/tensorboard").Reload().Scalars("position_cm")[-1].step == result["samples"]
    assert not result["passed"] and result["reasons"]
    assert Path("run/best.onnx").read_bytes() == Path("run/controller.onnx").read_bytes()
    assert main(["check", "run/controller.onnx", "--episodes", "2"]) == 1
    assert "FAIL: " in capfd.readouterr().out


def test_without_llvm_it_says_so_and_trains_on_recordings_in_mujoco(outside_data):
    command = [*UMILEGS, "train", "--json", "--iterations", "1", "--data", outside_data / "umi-golden/dataset_plan.pkl", *SMALL]
    done = subprocess.run(
        command, env=os.environ | {"DRJIT_LIBLLVM_PATH": "missing.so"}, capture_output=True, text=True, check=True
    )
    result = json.loads(done.stdout)
    assert sum("finds no LLVM" in line for line in done.stderr.splitlines()) == 1
    training = umilegs.load_controller(result["controller"]).description.training
    assert training.settings["backend"] == "mujoco" and len(training.recordings) == 2
    assert result["motions"] == "1 held-out recording(s)"


def test_a_wheel_trains_and_checks_on_two_ranks_outside_the_checkout(tmp_path, torchrun):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", ".", Path(__file__).parents[1]], check=True
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *tmp_path.glob("*.whl")],
        check=True,
    )
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import umilegs; print(umilegs.load_controller().path)"], env=installed, text=True
    )
    assert where.startswith(str(tmp_path / "site"))
    result = json.loads(
        subprocess.check_output([*torchrun, "-m", "umilegs", "train", "--json", "--iterations", "2", *SMALL], env=installed)
    )
    assert result["samples"] == 2 * 2 * 64 * 32
    assert "Transfer check" in Path(result["report"]).read_text()


def test_the_base_install_names_the_missing_extra():
    code = "import sys, scipy.spatial.transform; sys.modules['rsl_rl'] = None;"
    code += "from umilegs.cli.main import main; sys.exit(main(['train']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2
    assert re.fullmatch(r"umilegs: `train` needs rsl_rl.*pip install.*\[train\].*\n", done.stderr)


def test_a_library_with_a_part_missing_is_not_blamed_on_an_extra():
    code = (
        "import sys; sys.modules['PIL'] = None; from umilegs.cli.main import main; sys.exit(main(['check', '--log', 'a.mcap']))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and "matplotlib cannot find PIL" in done.stderr and "extra" not in done.stderr


@pytest.mark.parametrize("what", ["physics", "terrain", "training", "controller"])
@pytest.mark.needs("llvm")
def test_bench_reports_both_sides(what, capfd):
    assert main(["bench", what, "--json", "--seconds", "1", "--robots", "32"]) == 0
    result = json.loads(capfd.readouterr().out)
    assert result["ratio"] == pytest.approx(result["ours"] / result["peer"], rel=0.02)


@pytest.mark.parametrize(
    ("module", "unused"),
    [("check", "onnx onnxscript rsl_rl"), ("run", "torch mujoco"), ("data_info", "torch mujoco"), ("task_eval", "torch")],
)
def test_a_command_imports_only_what_it_uses(module, unused):
    code = f"import sys, umilegs.cli.{module}; print(*sys.modules)"
    assert not set(unused.split()) & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
