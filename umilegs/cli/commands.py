"""Every command and its options."""

import argparse
from pathlib import Path
from typing import Any

from umilegs import __version__
from umilegs.cli.challenge import add_challenge
from umilegs.cli.data_commands import add_data_commands
from umilegs.cli.options import Parser, add_command, add_reading, add_settings, number, whole_number
from umilegs.cli.shared_options import DATA_HELP, add_controller, add_group, add_seed
from umilegs.configs.paper import PaperSettings
from umilegs.configs.policy import POLICY_RECIPES, PolicySettings
from umilegs.configs.recipes import RECIPES
from umilegs.configs.robot import DEFAULT_ROBOT, bundled_robots
from umilegs.configs.runtime import DEFAULT_ADDRESS, SIMULATED_DOMAIN, RunSettings
from umilegs.configs.settings import Settings

SIMULATING = {"mujoco": "sim"} | dict.fromkeys(
    ("imagecodecs", "numcodecs", "pyarrow", "h5py", "rosbags", "tfrecord", "crc32c"), "data"
)


class ChecksALog(argparse.Action):
    def __call__(self, parser: Any, options: argparse.Namespace, path: Any, name: str | None = None) -> None:
        options.log, options.module, options.exits_by_verdict = path, "check_log", False


def add_config(parser: Parser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML settings. They override the recipe; options override both."
    )


def add_robot(parser: Parser, default: str = DEFAULT_ROBOT) -> None:
    choices = f"{', '.join(bundled_robots())}, or your own NAME.xml with NAME.toml beside it"
    parser.add_argument("--robot", metavar="ROBOT", help=f"{choices}. [{default}]")


def add_localiser(parser: Parser) -> None:
    parser.add_argument("--localiser", choices=("mocap", "iphone"), default="mocap", help="10 or 140 ms late. [mocap]")


def add_episode(parser: Parser) -> None:
    parser.add_argument("--episode", type=whole_number(0, 10**7), default=0, metavar="N", help="Which one to play. [0]")
    parser.add_argument(
        "--surface-height", type=number(-10, 10), default=0, metavar="M", help="Of its z = 0 above the floor. [0]"
    )
    add_reading(parser)


def add_serving(parser: Parser) -> None:
    parser.add_argument("--address", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help=f"Where to serve. [{DEFAULT_ADDRESS}]")
    parser.add_argument("--key", type=Path, metavar="FILE", help="The policy.key from `umilegs keys`. Needed off loopback.")


def add_pacing(parser: Parser) -> None:
    parser.add_argument(
        "--no-pacing", dest="pacing", action="store_false", help="Do not slide each chunk in time to carry on from the last."
    )


def add_controller_commands(commands: Any) -> None:
    train = add_command(commands, "train", "Train a whole-body controller, export it and check it.", sapien="physx")
    train.usage = "%(prog)s [options]"
    train.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} A fifth is held out for the check.")
    train.add_argument("--out", type=Path, metavar="DIR", help="The run's folder. [runs/DATE-TIME; with --resume, the latest]")
    train.add_argument("--resume", action="store_true", help="Go on from the last checkpoint. --minutes is then the new total.")
    train.add_argument("--from", dest="start", metavar="CONTROLLER", help="Fine-tune this controller.onnx, or `bundled`.")
    add_robot(train, f"{DEFAULT_ROBOT}; with --from, that controller's")
    train.add_argument("--calibration", type=Path, metavar="FILE", help="Centre the motor delays on those in this file.")
    train.add_argument("--recipe", choices=RECIPES, help="The settings to start from. [quick on a CPU, full on a GPU]")
    add_config(train)

    check = add_command(
        commands, "check", "Replay a controller in MuJoCo and say whether it passes.", fails="if not", sapien="physx"
    )
    check.add_argument("controller", nargs="?", metavar="CONTROLLER", help="A controller.onnx. [bundled]")
    check.add_argument("--data", type=Path, metavar="PATH", help=f"{DATA_HELP} [generated motions]")
    check.add_argument(
        "--log", type=Path, action=ChecksALog, metavar="FILE", help="Instead, replay this run's commands and plot the gap."
    )
    check.add_argument("--report", type=Path, metavar="FILE", help="Where the HTML report goes. [./NAME-check.html]")
    check.add_argument(
        "--backend", choices=("mujoco", "physx"), default="mujoco", help="With physx, Isaac Gym's engine judges it too. [mujoco]"
    )
    add_localiser(check)
    add_challenge(check)
    add_seed(check, "motions and robots")
    for either in (train, check):
        either.add_argument(
            "--episodes", type=whole_number(1, 10_000), default=40, metavar="N", help="Episodes in the check. [40]"
        )
        either.add_argument("--compare", action="store_true", help="Show the bundled controller's figures beside the check's.")
        add_reading(either)
    add_settings(train, Settings, "settings, with the quick recipe's values")

    imported = add_command(
        commands,
        "import",
        "Turn a UMI-on-Legs controller into one of our files, and try it.",
        "import_controller",
        fails="if it falls",
    )
    imported.usage = "%(prog)s MODEL.pt --out FILE [options]"
    imported.add_argument("path", type=Path, metavar="MODEL.pt", help="Its settings are read from any config.pkl beside it.")
    imported.add_argument("--out", type=Path, required=True, metavar="FILE", help="NAME.onnx.")
    add_settings(imported, PaperSettings, "settings")
    exported = add_command(
        commands, "export-robot", "Write a robot for Isaac Gym or Isaac Lab, or as a start for your own.", "export_robot", "sim"
    )
    exported.add_argument("out", type=Path, metavar="FILE", help="NAME.urdf, or NAME.xml for an MJCF and its config.")
    add_robot(exported)

    bench = add_command(commands, "bench", "Measure speed beside the best peer, in one run.", timm="policy", diffusers="policy")
    bench.add_argument("what", choices=("physics", "terrain", "training", "controller", "bridge", "policy"))
    bench.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    bench.add_argument("--robots", type=whole_number(16, 2**18), metavar="N", help="[the recipe's]")
    bench.add_argument("--seconds", type=whole_number(1, 3600), default=10, metavar="N", help="Time given to each side. [10]")


def add_robot_commands(commands: Any) -> None:
    run = add_command(
        commands,
        "run",
        "Run the robot, or a simulated one.",
        extra="robot",
        fails="unless it did what was asked, and ended lying down",
        **SIMULATING,
    )
    run.usage = "%(prog)s (--sim | --interface NAME) [options]"
    source = run.add_argument_group("targets, if not from the keyboard or the sticks").add_mutually_exclusive_group()
    source.add_argument("--data", type=Path, metavar="PATH", help=DATA_HELP)
    source.add_argument(
        "--policy", nargs="?", const=DEFAULT_ADDRESS, metavar="HOST:PORT", help=f"A policy on the bridge. [{DEFAULT_ADDRESS}]"
    )
    source.add_argument(
        "--umi-server", metavar="HOST:PORT", help="UMI's detached policy server, on loopback, or its relay with --key."
    )
    source.add_argument("--wiggle", action="store_true", help="Sway on the spot, for `umilegs calibrate`.")
    run.add_argument("--sim", action="store_true", help="Run on MuJoCo, in this process.")
    run.add_argument("--lock-step", action="store_true", help="With --sim: as fast as it goes, and the same every time.")
    run.add_argument(
        "--auto",
        nargs="?",
        const=1,
        type=whole_number(1, 10**6),
        metavar="N",
        help="Simulated robots only: stand up, play N times, lie down.",
    )
    first = run.add_argument_group("first runs. In the first three, go wiggles the joints, and the controller stays off")
    part = first.add_mutually_exclusive_group()
    part.add_argument("--legs-only", action="store_true", help="With the arm folded and switched off.")
    part.add_argument("--arm-only", action="store_true", help="On a bench or the lying robot, whose legs are left alone.")
    first.add_argument("--hoisted", action="store_true", help="With the feet off the ground.")
    first.add_argument(
        "--slow", action="store_true", help="Tight limits on speed, force and range. A recording is slowed to fit."
    )
    run.add_argument("--key", type=Path, metavar="FILE", help="The robot.key from `umilegs keys`. Needed off loopback.")
    run.add_argument("--config", type=Path, metavar="FILE", help="TOML settings. Options override them.")
    run.add_argument("--log", type=Path, metavar="FILE", help="Where the run is recorded. [logs/DATE-TIME.mcap]")
    run.add_argument(
        "--stance",
        nargs=3,
        type=number(-2, 2),
        default=(0, 0, 0),
        metavar=("ASLANT", "BACK", "CROUCH"),
        help="From `data feasible`.",
    )
    add_episode(run)
    add_settings(run, RunSettings, "the robot")

    listen = add_command(
        commands, "listen", "Show live readings from every device, and move nothing.", extra="robot", fails="on a problem"
    )
    listen.usage = "%(prog)s --config FILE [options]"
    listen.add_argument("--config", type=Path, metavar="FILE", help="The robot's settings for `run`. Options override them.")
    listen.add_argument(
        "--seconds", type=number(1.5, 1e5), default=15, metavar="S", help="A phone takes about 10 to connect. [15]"
    )
    add_controller(listen)
    add_settings(listen, RunSettings, "the robot")

    served = add_command(
        commands, "sim-robot", "Serve a simulated robot over the real protocols, on loopback.", "sim_robot", "robot", **SIMULATING
    )
    served.add_argument("--domain", type=whole_number(1, 230), default=SIMULATED_DOMAIN, metavar="N", help="Of DDS. [1]")
    served.add_argument("--port", type=whole_number(1, 65534), metavar="N", help="The localiser's. [5555 or 1510]")
    served.add_argument(
        "--truth", type=Path, metavar="FILE", help="On exit, save rows of time, true base pose and true tool pose (.npy)."
    )
    add_localiser(served)
    for either in (run, served):
        either.add_argument(
            "--calibration", type=Path, metavar="FILE", help="From `umilegs calibrate`. A simulated robot is built to match."
        )

    drill = add_command(
        commands,
        "drill",
        "Inject each fault into a simulated robot.",
        extra="sim",
        fails="unless all end safely",
    )
    which = drill.add_mutually_exclusive_group()
    which.add_argument("--only", nargs="+", metavar="FAULT", help="Just these.")
    which.add_argument(
        "--random", type=whole_number(1, 10**6), metavar="N", help="Instead, N runs with random faults, motions and surroundings."
    )
    drill.add_argument(
        "--first", type=whole_number(0, 10**6), default=0, metavar="N", help="The number of the first random run. [0]"
    )
    for each in (run, served, drill):
        add_controller(each)
        add_seed(each)

    view = add_command(
        commands, "view", "Watch the robot in a browser: drag its target, or play a recording or a log.", extra="view"
    )
    played = view.add_mutually_exclusive_group()
    played.add_argument("--data", type=Path, metavar="PATH", help=DATA_HELP)
    played.add_argument("--log", type=Path, metavar="FILE", help="A run's .mcap.")
    view.add_argument(
        "--controller", nargs="+", default=[], metavar="FILE", help="Those to switch between, beside the bundled one."
    )
    view.add_argument("--port", type=whole_number(1, 65535), default=8080, metavar="N", help="On 127.0.0.1. [8080]")
    view.add_argument("--video", type=Path, metavar="FILE", help="Instead, write up to 2 minutes to NAME.mp4 or NAME.gif.")
    add_localiser(view)
    add_episode(view)

    calibrate = add_command(commands, "calibrate", "Measure delays and the localiser's mount from the log of a wiggle.")
    calibrate.add_argument("path", type=Path, metavar="LOG", help="From `umilegs run --wiggle`, or a joint log (.pt, .npz).")
    calibrate.add_argument(
        "--out", type=Path, default=Path("calibration.toml"), metavar="FILE", help="To write or update. [calibration.toml]"
    )
    calibrate.add_argument(
        "--gains", nargs=2, type=number(0.01, 1000), metavar=("KP", "KD"), help="That a joint log was made with."
    )
    doctor = add_command(commands, "doctor", "Check this installation, and name each fix.", fails="if something is broken")
    doctor.add_argument("--config", type=Path, metavar="FILE", help="A robot's settings for `run`. Its devices are checked too.")
    keys = add_command(commands, "keys", "Make the pair of key files that the bridge needs off loopback.")
    keys.add_argument("folder", type=Path, metavar="DIR", help="A new folder.")


def add_policy_commands(commands: Any) -> None:
    group = add_group(commands, "policy", "Train and serve manipulation policies.")
    replay = add_command(group, "replay", "Serve a recording as if it were a policy, to try the bridge.", "policy_replay", "data")
    replay.add_argument("path", type=Path, metavar="PATH", help=DATA_HELP)
    add_serving(replay)
    add_episode(replay)

    relay = add_command(group, "relay", "Put keys in front of a UMI server on this computer.", "policy_relay")
    relay.add_argument("server", metavar="HOST:PORT", help="UMI's detached policy server, on loopback.")
    add_serving(relay)

    train = add_command(group, "train", "Train a diffusion policy on recordings with pictures.", "policy_train", "policy")
    train.usage = "%(prog)s --data PATH --out DIR [options]"
    train.add_argument("--data", type=Path, required=True, metavar="PATH", help=DATA_HELP)
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="The run's folder.")
    train.add_argument("--resume", action="store_true", help="Go on from the last checkpoint.")
    train.add_argument(
        "--tracking", type=Path, metavar="FILE", help="From `data feasible`: learn less of what the robot cannot follow."
    )
    train.add_argument("--recipe", choices=POLICY_RECIPES, help="`small` learns a simulated task in minutes on a CPU. [umi]")
    add_config(train)
    add_reading(train)
    add_settings(train, PolicySettings, "settings, with the umi recipe's values")

    serve = add_command(group, "serve", "Serve a diffusion policy on the bridge.", "policy_serve", "policy")
    serve.add_argument("path", type=Path, metavar="CHECKPOINT", help="UMI's .ckpt, or a policy.safetensors.")
    serve.add_argument("--device", choices=("auto", "cpu", "cuda"), default="auto")
    serve.add_argument(
        "--slowing", type=number(1, 10), default=1, metavar="N", help="Play this many times slower than recorded. [1]"
    )
    serve.add_argument(
        "--mask",
        choices=("none", "gripper", "gripper-and-mirrors"),
        help="As its data was. UMI's files do not say. [its own, or gripper]",
    )
    add_pacing(serve)
    add_serving(serve)


def add_task_commands(commands: Any) -> None:
    group = add_group(commands, "task", "Simulated tasks: record demonstrations, and measure a policy's success.")
    record = add_command(group, "record", "Record a scripted floating gripper, as a UMI replay buffer.", "task_record", "policy")
    evaluate = add_command(
        group, "eval", "Try a policy on unseen layouts, through the bridge and the runtime.", "task_eval", "policy"
    )
    for either in (record, evaluate):
        either.add_argument("task", choices=("cup", "push", "toss"))
        add_seed(either, "the layouts. No seed gives `eval` one of `record`'s")
    record.add_argument("out", type=Path, metavar="OUT", help="NAME.zarr.zip or NAME.zarr.")
    record.add_argument("--episodes", type=whole_number(1, 10**4), default=200, metavar="N", help="[200]")
    record.add_argument("--pixels", type=whole_number(32, 1024), default=224, metavar="N", help="Side of each picture. [224]")
    add = evaluate.add_argument
    add("policy", metavar="POLICY", help="A policy's file, or `scripted`.")
    add("--trials", type=whole_number(1, 10**5), default=50, metavar="N", help="[50]")
    add("--floating", action="store_true", help="On the floating gripper instead of the robot. That is the policy's ceiling.")
    add("--inference-ms", type=number(0, 1000), default=80, metavar="MS", help="How long the policy is taken to think. [80]")
    add("--retries", type=whole_number(0, 20), default=0, metavar="N", help="After an attempt that the verifier rejects. [0]")
    add(
        "--verifier",
        default="task",
        metavar="WHO",
        help="`task`, `operator`, or a vision model's OpenAI-compatible address. [task]",
    )
    add("--verifier-model", metavar="NAME", help="The model at that address.")
    add("--video", type=Path, metavar="FILE", help="NAME.mp4 or NAME.gif. [TASK-DATE-TIME.mp4]")
    add("--filmed", type=whole_number(0, 20), default=1, metavar="N", help="Trials in the video. [1]")
    add_pacing(evaluate)
    add_localiser(evaluate)
    add_controller(evaluate)


def build_parser() -> Parser:
    parser = Parser("umilegs", description="Manipulation policies on a robot dog.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for add in (add_data_commands, add_controller_commands, add_robot_commands, add_policy_commands, add_task_commands):
        add(commands)
    return parser
