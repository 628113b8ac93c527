"""`umilegs policy train`."""

import argparse
import contextlib
import hashlib
import os
import sys
import time
from typing import Any

import msgspec
import numpy as np

from umilegs.cli.options import given_settings
from umilegs.cli.processes import ranks, torch_device
from umilegs.cli.recordings import reading_of, tell_notes
from umilegs.cli.signals import INTERRUPTS, caught
from umilegs.configs.layers import overridden, with_file
from umilegs.configs.policy import POLICY_RECIPES, PolicySettings
from umilegs.errors import UserError, printable
from umilegs.files import require_unused
from umilegs.manipulation.demonstrations import Demonstrations, held_out_first, learnable_episodes, shape_for
from umilegs.manipulation.policy import save_policy
from umilegs.manipulation.training import Trainer, read_checkpoint
from umilegs.run_folder import owning
from umilegs.trajectories.readers import read_sound
from umilegs.trajectories.recording import blaming, typical_rate_hz
from umilegs.trajectories.tracking import read_tracking

CHECKPOINT, POLICY = "checkpoint.pt", "policy.safetensors"
DEFAULT_RECIPE = "umi"
MAY_CHANGE_ON_RESUME, LINE_SECONDS = ("steps", "checkpoint_seconds", "device"), 20


def settings_of(options: argparse.Namespace, stored: dict[str, Any] | None) -> PolicySettings:
    recipe = overridden(PolicySettings(), POLICY_RECIPES[options.recipe or DEFAULT_RECIPE], "the recipe")
    before = overridden(PolicySettings(), stored["settings"], CHECKPOINT) if stored else recipe
    if options.recipe:
        recipe = msgspec.structs.replace(recipe, **{name: getattr(before, name) for name in MAY_CHANGE_ON_RESUME})
    first = recipe if options.recipe else before
    settings = overridden(with_file(first, options.config), given_settings(options), "on the command line")
    changed = [name for name in before.__struct_fields__ if getattr(settings, name) != getattr(before, name)]
    if stored and (fixed := set(changed) - set(MAY_CHANGE_ON_RESUME)):
        raise UserError(f"--resume cannot change the run's {' or '.join(sorted(fixed))}. Leave that out, or start a new run.")
    return settings


def run(options: argparse.Namespace) -> dict[str, Any] | None:
    stored = read_checkpoint(options.out / CHECKPOINT) if options.resume else None
    rank = int(os.environ.get("RANK", 0))
    if not stored:
        require_unused(options.out)
    settings = settings_of(options, stored)
    recording = read_sound(options.data, reading_of(options))
    tell_notes(options.data, recording)
    with blaming(f"{options.data}:"):
        episodes, held = held_out_first(learnable_episodes(recording, settings), settings)
    errors_m = [0 * episode.times_s for episode in episodes]
    if options.tracking:
        tracking = read_tracking(options.tracking, episodes)
        errors_m = tracking.errors_m
        print(printable(f"{options.tracking} {tracking}."), file=sys.stderr)
    about = {
        "settings": msgspec.to_builtins(settings),
        "data": [e.fingerprint() for e in episodes],
        "weighted": bool(options.tracking),
        "digests": [e.digest() for e in episodes],
        "weights": hashlib.sha256(np.concatenate(errors_m).astype("<f4")).hexdigest() if options.tracking else "",
    }
    if stored and any(stored.get(name, value) != value for name, value in about.items() if name != "settings"):
        raise UserError("--resume needs the same --data and --tracking as the run began with.")
    rate_hz = typical_rate_hz(episodes)
    training, validation = (
        Demonstrations(
            episodes[part], errors_m[part], shape_for(settings, rate_hz), rate_hz, settings.batch, (settings.seed, rank)
        )
        for part in (slice(held, None), slice(held or None))
    )
    if not (training.shares[-1] and validation.shares[-1]):
        raise UserError(f"{options.tracking} leaves no frame that the robot can follow. Check its --surface-height.")
    trainer = Trainer(settings, training, device := torch_device(settings.device), stored)
    errors_cm, recent, first_step = {}, [], trainer.step

    def keep() -> None:
        trainer.save(options.out / CHECKPOINT, **about)
        save_policy(options.out / POLICY, trainer.result)
        errors_cm[trainer.step] = trainer.error_cm(validation)
        print(
            f"Step {trainer.step:,}: {errors_cm[trainer.step]:.2f} cm from {'held-out' if held else 'its own'} chunks.",
            file=sys.stderr,
        )

    with (
        ranks(device),
        contextlib.nullcontext() if rank else owning(options.out, is_new=not stored),
        caught(INTERRUPTS) as interrupts,
    ):
        started_s = kept_s = shown_s = time.monotonic()
        for loss in trainer.losses():
            recent.append(loss)
            if (now_s := time.monotonic()) - shown_s > LINE_SECONDS:
                left_min = (now_s - started_s) / (trainer.step - first_step) * (settings.steps - trainer.step) / 60
                if not rank:
                    print(
                        f"Step {trainer.step:,} of {settings.steps:,}: loss {np.mean(recent):.5f}, {left_min:.0f} min left",
                        file=sys.stderr,
                    )
                shown_s, recent = now_s, []
            if interrupts:
                break
            if not rank and now_s - kept_s > settings.checkpoint_seconds:
                keep()
                kept_s = time.monotonic()
        if not rank:
            keep()
        if interrupts:
            raise KeyboardInterrupt("stopped, with nothing lost. Go on by adding --resume.")
    if rank:
        return None
    print(f"Wrote {options.out / POLICY}.")
    return {
        "policy": str(options.out / POLICY),
        "steps": trainer.step,
        "episodes": len(episodes) - held,
        "held_out": held,
        "error_cm": errors_cm[trainer.step],
    }
