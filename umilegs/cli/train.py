"""`umilegs train`."""

import argparse
import contextlib
import math
import os
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from umilegs.cli.check import check_and_report
from umilegs.cli.hardware import choose_device, with_usable_backend
from umilegs.cli.options import given_settings
from umilegs.cli.processes import ranks
from umilegs.cli.recordings import motions_in
from umilegs.cli.signals import INTERRUPTS, caught
from umilegs.configs.layers import overridden, read_changes, with_file
from umilegs.configs.recipes import default_recipe, fine_tuning, recipe_settings, require_consistent
from umilegs.configs.runtime import Calibration
from umilegs.configs.settings import MOST_DELAY_MS, Settings
from umilegs.envs.robot_files import read_robot
from umilegs.errors import UserError
from umilegs.files import require_unused
from umilegs.run_folder import owning
from umilegs.trajectories.readers import split_held_out
from umilegs.wbc import results
from umilegs.wbc import run as runs
from umilegs.wbc.loading import load_controller, named_controller
from umilegs.wbc.networks import stored_networks

RUNS = Path("runs")
MAY_CHANGE_ON_RESUME = ("minutes", "iterations", "checkpoint_seconds", "device")
PLAIN_LINE_SECONDS, DELAY_MARGIN_MS = 20, 5


def delay_range_ms(path: Path) -> tuple[float, float]:
    if not (delays_ms := with_file(Calibration(), path).joint_delay_ms.values()):
        raise UserError(f"{path} holds no joint delays. Run `umilegs calibrate` first.")
    if max(delays_ms) > MOST_DELAY_MS:
        raise UserError(
            f"{path} has a joint {max(delays_ms):g} ms late, and training covers {MOST_DELAY_MS}. Find what slows it."
        )
    return max(min(delays_ms) - DELAY_MARGIN_MS, 0), min(max(delays_ms) + DELAY_MARGIN_MS, MOST_DELAY_MS)


def overrides(options: argparse.Namespace) -> Callable[[Settings], Settings]:
    """Lays the config file over some settings, and the options over that."""
    in_file = read_changes(options.config) if options.config else {}
    measured = {"task": {"motor_delay_ms": delay_range_ms(options.calibration)}} if options.calibration else {}

    def laid_over(settings: Settings) -> Settings:
        settings = overridden(overridden(settings, in_file, str(options.config)), measured, str(options.calibration))
        return overridden(settings, given_settings(options), "on the command line")

    def with_overrides(settings: Settings) -> Settings:
        if laid_over(settings).backend == "physx":  # It has no terrain, so a recipe's or a parent's is left out
            settings = overridden(settings, {"task": {"terrain_share": 0}}, "physx")
        require_consistent(settings := laid_over(settings))
        return settings

    return with_overrides


def new_run(options: argparse.Namespace) -> runs.Run:
    require_unused(folder := options.out or RUNS / time.strftime("%Y%m%d-%H%M%S"))
    run = planned_run(options, folder)
    if options.data:
        run.recorded, run.held_out = split_held_out(motions_in(options), run.settings.seed)
    return run


def planned_run(options: argparse.Namespace, folder: Path) -> runs.Run:
    """All but its recordings."""
    with_overrides = overrides(options)
    device = choose_device(with_overrides(Settings()).device)
    settings = recipe_settings(options.recipe or default_recipe(device.type))
    run = runs.Run(folder, with_overrides(settings))
    if options.start:
        parent = named_controller(options.start)
        if parent.is_imported:
            raise UserError(f"{parent.path} was imported, and lacks the priors that training builds on. Use --from bundled.")
        run.ancestry, run.first_networks = parent.description.training, stored_networks(parent)
        run.robot = parent.description.robot
        inherited = fine_tuning(settings, overridden(Settings(), run.ancestry.settings, str(parent.path)), options.recipe)
        run.settings = with_overrides(inherited)
        if run.settings.ppo.initial_std != inherited.ppo.initial_std:
            run.first_networks["log_std"].fill_(math.log(run.settings.ppo.initial_std))
        # A controller can be made rugged, since that only adds inputs and outputs.
        kept = msgspec.structs.replace(inherited.controller, rugged=inherited.controller.rugged or run.settings.controller.rugged)
        if (run.settings.controller, run.settings.ppo.critic_hidden) != (kept, inherited.ppo.critic_hidden):
            raise UserError("--from keeps the controller's own make-up. Leave out the controller settings and ppo.critic_hidden.")
    if options.robot:
        run.robot = read_robot(options.robot)
    return run


def differences(asked: Settings, stored: Settings, *ignored: str) -> list[str]:
    fixed = (name for name in Settings.__struct_fields__ if name not in (*MAY_CHANGE_ON_RESUME, *ignored))
    return [name for name in fixed if getattr(asked, name) != getattr(stored, name)]


def resumed_run(options: argparse.Namespace) -> runs.Run:
    checkpoints = (path.with_name(runs.CHECKPOINT) for path in RUNS.glob(f"*/{runs.RECORDINGS}"))  # A policy's run has none
    latest = max(filter(Path.exists, checkpoints), key=lambda path: path.stat().st_mtime, default=RUNS / runs.CHECKPOINT)
    run = runs.reopen(options.out or latest.parent)
    settings = overrides(options)(run.settings)
    # Repeating the first command with --resume added is fine, so only a real change is refused.
    changed = differences(settings, run.settings)
    if options.recipe and differences(planned_run(options, run.folder).settings, run.settings, "backend"):
        changed.append("recipe")
    if options.start and named_controller(options.start).description.training != run.ancestry:
        changed.append("--from")
    if options.data and {e.digest() for e in motions_in(options)} != {e.digest() for e in run.recorded + run.held_out}:
        changed.append("data")
    if options.robot and read_robot(options.robot) != run.robot:
        changed.append("robot")
    if changed:
        raise UserError(f"--resume cannot change the run's {' or '.join(changed)}. Leave that out, or start a new run.")
    run.settings = settings
    return run


@contextlib.contextmanager
def progress_bar(console: Console) -> Iterator[Callable[[runs.Progress], None]]:
    """A log file gets a plain line now and then."""
    printed_s = -PLAIN_LINE_SECONDS
    with Progress(BarColumn(20), TextColumn("{task.description}"), console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)

        def show(now: runs.Progress) -> None:
            nonlocal printed_s
            figures, (minutes, seconds) = now.figures, divmod(round(now.seconds_left), 60)
            text = (
                f"{figures['position_cm']:.2f} cm  {figures['orientation_deg']:.2f} deg  "
                f"{figures['falls_per_minute']:.1f} falls/min  {now.samples / 1e6:.1f}M samples  {minutes}:{seconds:02} left"
            )
            bar.update(task, description=text, completed=now.seconds / (now.seconds + now.seconds_left))
            if not console.is_terminal and (now.seconds - printed_s >= PLAIN_LINE_SECONDS or now.seconds_left == 0):
                printed_s = int(now.seconds)
                console.print(text)

        yield show


def run(options: argparse.Namespace) -> dict[str, Any] | None:
    run = resumed_run(options) if options.resume else new_run(options)
    device = choose_device(run.settings.device)
    run.settings = with_usable_backend(run.settings, device)
    is_first_rank = os.environ.get("RANK", "0") == "0"
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True, quiet=not is_first_rank)
    with contextlib.ExitStack() as stack:
        stack.enter_context(ranks(device))
        if is_first_rank:
            stack.enter_context(owning(run.folder, is_new=run.trainer_state is None))
        console.print(
            f"Training in {run.folder}: {run.settings.ppo.robots} robots, {run.settings.backend} physics, {device.type}."
        )
        trainer = runs.begin(run, device)
        with caught(INTERRUPTS) as interrupts, progress_bar(console) as show:
            runs.train(run, trainer, show, lambda: bool(interrupts))
        if interrupts:
            raise KeyboardInterrupt(
                f"stopped, with nothing lost. Go on with: umilegs train --resume --out {shlex.quote(str(run.folder))}"
            )
        if not is_first_rank:
            return None
        path, latest = runs.export(run, trainer), run.folder / results.LATEST
        console.print(f"Wrote {path} after {trainer.samples:,} samples; {run.non_finite_resets} non-finite robots were reset.")
        controller = load_controller(path)
        report, backend = run.folder / "check.html", run.settings.backend
        verdict = check_and_report(controller, run.held_out or run.recorded, report, options, backend=backend, known_as=latest)
        mean_cm, survival_percent = verdict["mujoco"]["position_cm"]["mean"], verdict["mujoco"]["survival_percent"]
        results.keep(path, results.Score(verdict["passed"], survival_percent, mean_cm if math.isfinite(mean_cm) else None))
    trained = {"samples": trainer.samples, "seconds": run.seconds, "non_finite_resets": run.non_finite_resets}
    return {"out": str(run.folder), **trained, **verdict}
