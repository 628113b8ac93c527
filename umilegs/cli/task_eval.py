"""`umilegs task eval`."""

import argparse
import contextlib
import functools
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from umilegs.errors import UserError
from umilegs.manipulation.tasks.trials import SCRIPTED, Conditions, learned, played
from umilegs.manipulation.tasks.verifiers import AskModel, AskOperator, Verifier
from umilegs.sim2real.simulation.rendering import FILM_HZ
from umilegs.trajectories.images import require_film_name, write_film
from umilegs.wbc.figures import wilson_percent
from umilegs.wbc.loading import named_controller
from umilegs.workers import worker_pool


def verifier_of(options: argparse.Namespace, folder: Path) -> Verifier | None:
    if options.verifier.startswith(("http://", "https://")) and options.verifier_model:
        return AskModel(options.verifier, options.verifier_model)
    if options.verifier not in ("task", "operator"):
        raise UserError("--verifier is `task`, `operator`, or an http address together with --verifier-model.")
    return AskOperator(folder / "attempt.jpg") if options.verifier == "operator" else None


def run(options: argparse.Namespace) -> dict[str, Any]:
    require_film_name(video := options.video or Path(time.strftime(f"{options.task}-%Y%m%d-%H%M%S.mp4")))
    named_controller(options.controller)
    if options.policy != SCRIPTED:
        learned(options.policy)
    with contextlib.ExitStack() as stack:
        verifier = verifier_of(options, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        localiser, inference_s = None if options.floating else options.localiser, options.inference_ms / 1000
        conditions = Conditions(
            options.task,
            options.policy,
            localiser,
            options.controller,
            options.seed,
            inference_s,
            options.retries,
            verifier,
            options.pacing,
        )
        each: Any = map if options.verifier == "operator" or options.trials < 3 else stack.enter_context(worker_pool()).map
        playing = each(
            functools.partial(played, conditions),
            numbers := range(options.trials),
            [number < options.filmed for number in numbers],
        )
        results = list(
            track(playing, "Trying", options.trials, console=Console(stderr=True), disable=options.verifier == "operator")
        )
    if frames := [frame for result in results for frame in result.frames]:
        write_film(video, frames, FILM_HZ)
        print(f"Video: {video}")
    failures = Counter(result.failures[0] for result in results if result.failures[0])
    successes = options.trials - failures.total()
    final = sum(result.failures[-1] is None for result in results)
    low, high = (round(end, 1) for end in wilson_percent(successes, options.trials))
    for failure, count in failures.most_common():
        print(f"{count} failed: {failure}")
    retried = f", and {final} after up to {options.retries} retries" if options.retries else ""
    print(f"In simulation, {successes} of {options.trials} succeeded at the first try (95% CI {low:g} to {high:g}%){retried}.")
    counts = {"trials": options.trials, "successes": successes, "interval_percent": (low, high), "final_successes": final}
    return counts | {
        "attempts": sum(len(result.failures) for result in results),
        "failures": failures,
        "video": str(video) if frames else None,
    }
