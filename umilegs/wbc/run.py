"""A training run on disk: settings, checkpoint, logs and, at its end, the controller."""

import copy
import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.distributed as distributed
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from umilegs.configs.layers import as_toml, overridden
from umilegs.configs.robot import RobotFiles
from umilegs.configs.settings import Settings
from umilegs.envs.robot import Robot
from umilegs.envs.robot_files import read_robot
from umilegs.errors import UserError
from umilegs.files import read_limited, write_atomically
from umilegs.trajectories.episode import Episode
from umilegs.wbc.export import export_controller
from umilegs.wbc.loading import Provenance
from umilegs.wbc.results import export_path
from umilegs.wbc.trainer import Trainer

CHECKPOINT_FORMAT = 2
CHECKPOINT, RECORDINGS = "checkpoint.pt", "recordings.pt"
MOST_BYTES = 16 * 2**30
REPORT_SECONDS = 1.0
HOPELESS_REPORTS = 20


@dataclass
class Run:
    folder: Path
    settings: Settings
    recorded: list[Episode] = field(default_factory=list)
    held_out: list[Episode] = field(default_factory=list)
    robot: RobotFiles = field(default_factory=read_robot)
    ancestry: Provenance | None = None
    """That of the controller being fine-tuned, whose weights are `first_networks`."""
    first_networks: dict[str, Tensor] | None = None
    trainer_state: dict[str, Any] | None = None
    seconds: float = 0.0
    non_finite_resets: int = 0


@dataclass
class Progress:
    iteration: int
    samples: int
    seconds: float
    seconds_left: float
    figures: dict[str, float]


def save(path: Path, content: dict[str, Any]) -> None:
    torch.save({"format": CHECKPOINT_FORMAT, **content}, buffer := io.BytesIO())
    write_atomically(path, buffer.getvalue())


def load(path: Path) -> dict[str, Any]:
    content = read_limited(path, MOST_BYTES)
    try:
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        version = saved["format"]
    except Exception:  # torch.load's errors share no narrower base
        raise UserError(f"{path} is cut short, or is not from a umilegs run. Restore it, or start a new run.") from None
    if "step" in saved:
        raise UserError(f"{path} is a policy's. Go on with it by `umilegs policy train --resume`.")
    if version != CHECKPOINT_FORMAT:
        raise UserError(f"{path} has checkpoint format {version}, and this umilegs reads {CHECKPOINT_FORMAT}. Upgrade umilegs.")
    return dict(saved)


def reopen(folder: Path) -> Run:
    if not (folder / CHECKPOINT).exists():
        raise UserError(f"{folder} holds no run to resume. Pass --out with a run's folder, or leave out --resume.")
    saved, recordings = load(folder / CHECKPOINT), load(folder / RECORDINGS)
    recorded, held_out = (
        [Episode(*(x.numpy() for x in arrays)) for arrays in recordings[part]] for part in ("recorded", "held_out")
    )
    settings = overridden(Settings(), saved["settings"], str(folder / CHECKPOINT))
    robot = msgspec.convert(saved["robot"], RobotFiles)
    ancestry = msgspec.convert(saved["ancestry"], Provenance | None)
    progress = saved["trainer"], saved["seconds"], saved["non_finite_resets"]
    return Run(folder, settings, recorded, held_out, robot, ancestry, None, *progress)


def checkpoint(run: Run, trainer: Trainer) -> None:
    if trainer.rank == 0:
        plain = {
            name: msgspec.to_builtins(getattr(run, name))
            for name in ("settings", "robot", "ancestry", "seconds", "non_finite_resets")
        }
        save(run.folder / CHECKPOINT, {"trainer": trainer.state_dict(), **plain})


def begin(run: Run, device: torch.device) -> Trainer:
    trainer = Trainer(Robot(run.robot), run.settings, run.recorded, device, run.ancestry.samples if run.ancestry else 0)
    if run.first_networks:
        trainer.adopt(run.first_networks)
    if run.trainer_state:
        trainer.load_state_dict(run.trainer_state)
    elif trainer.rank == 0:
        # The run keeps its own copy, so that it resumes whatever becomes of the user's file.
        parts = {"recorded": run.recorded, "held_out": run.held_out}
        save(
            run.folder / RECORDINGS,
            {k: [[torch.tensor(x) for x in (e.times_s, e.tool_pos_w, e.tool_quat_w)] for e in part] for k, part in parts.items()},
        )
    checkpoint(run, trainer)
    if trainer.rank == 0:
        write_atomically(run.folder / "settings.toml", as_toml(run.settings))
    return trainer


def seconds_left(run: Run, iteration: int) -> float:
    left = 60 * run.settings.minutes - run.seconds
    if run.settings.iterations is not None:
        left = min(left, (run.settings.iterations - iteration) * (run.seconds / iteration if iteration else 1))
    return max(left, 0)


def agreed(wish: bool, device: torch.device) -> bool:
    """Whether any rank wishes it."""
    if not distributed.is_initialized():
        return wish
    distributed.all_reduce(votes := torch.tensor(float(wish), device=device))
    return bool(votes)


def train(run: Run, trainer: Trainer, report: Callable[[Progress], None], interrupted: Callable[[], bool]) -> None:
    """Until the time or the iterations are used up, or `interrupted` says so. Always ends on a checkpoint."""
    log = SummaryWriter(run.folder / "tensorboard", purge_step=trainer.samples + 1) if trainer.rank == 0 else None
    started = time.monotonic() - run.seconds
    checkpointed_s = reported_s = run.seconds
    recent: list[dict[str, Tensor]] = []
    bad_reports = 0
    while not agreed(interrupted() or seconds_left(run, trainer.iteration) == 0, trainer.device):
        recent.append(trainer.iterate())
        run.seconds = time.monotonic() - started
        left_s = seconds_left(run, trainer.iteration)
        if run.seconds - reported_s >= REPORT_SECONDS or left_s == 0 or interrupted():
            figures = {name: torch.stack([each[name] for each in recent]).mean().item() for name in recent[0]}
            run.non_finite_resets += round(figures["non_finite"] * len(recent))
            recent, reported_s = [], run.seconds
            bad_reports = bad_reports + 1 if (cause := hopeless(figures, run.settings)) else 0
            if bad_reports == HOPELESS_REPORTS:
                raise UserError(f"training stopped because {cause}. Go back to the default settings, and change one at a time.")
            if log:
                for name, value in figures.items():
                    log.add_scalar(name, value, trainer.samples)
                report(Progress(trainer.iteration, trainer.samples, run.seconds, left_s, figures))
        if run.seconds - checkpointed_s >= run.settings.checkpoint_seconds:
            checkpoint(run, trainer)
            checkpointed_s = run.seconds
    checkpoint(run, trainer)
    if log:
        log.close()


def hopeless(figures: dict[str, float], settings: Settings) -> str | None:
    if figures["skipped_updates"] > 0.9:
        return "its gradients are no longer finite"
    if figures["non_finite"] > settings.ppo.robots:
        return "the simulation keeps blowing up"
    return "no robot earns any reward" if figures["reward"] == 0 else None


def export(run: Run, trainer: Trainer) -> Path:
    before = run.ancestry or Provenance({}, 0, 0, "", [])
    provenance = Provenance(
        settings=msgspec.to_builtins(run.settings),
        samples=before.samples + trainer.samples,
        seconds=round(before.seconds + run.seconds, 1),
        device=torch.cuda.get_device_name(trainer.device) if trainer.device.type == "cuda" else "cpu",
        recordings=sorted({*before.recordings, *(episode.fingerprint() for episode in run.recorded)}),
        outlines=sorted({*before.outlines, *(episode.outline() for episode in run.recorded)}),
    )
    actor = copy.deepcopy(trainer.averaged_actor).cpu()
    export_controller(path := export_path(run.folder), trainer.fleet.controller, actor, trainer.networks(), provenance)
    return path
