"""`umilegs drill`."""

import argparse
import shlex
from collections import Counter
from typing import Any

from rich.console import Console
from rich.progress import track

from umilegs.cli.output import print_table
from umilegs.errors import UserError, printable
from umilegs.sim2real.drill import fixed, killed_loop
from umilegs.sim2real.drill.faults import FAULTS
from umilegs.sim2real.drill.fixed import Outcome
from umilegs.sim2real.drill.random_runs import random_drill
from umilegs.wbc.loading import named_controller


def fixed_outcomes(options: argparse.Namespace) -> list[Outcome]:
    known, controller = [*FAULTS, *killed_loop.FAULTS], named_controller(options.controller)
    if unknown := set(options.only or ()) - set(known):
        raise UserError(f"there is no fault {min(unknown)}. The faults are: {', '.join(known)}.")
    names = track(options.only or known, "Drilling", console=Console(stderr=True), transient=True)
    outcomes = [(fixed if name in FAULTS else killed_loop).drilled(name, controller, options.seed) for name in names]
    rows = [(o.fault, o.state, "-" if o.after_s is None else o.after_s, o.reason, "yes" if o.safe else "no") for o in outcomes]
    print_table([("Fault", "Ends", "Reacts in, s", "Because", "Safe"), *rows])
    return outcomes


def random_outcomes(options: argparse.Namespace) -> list[Outcome]:
    named_controller(options.controller)
    runs = random_drill(options.controller, options.seed, range(options.first, options.first + options.random))
    outcomes = list(track(runs, "Drilling", options.random, console=Console(stderr=True), transient=True))
    print_table([("Ends", "Runs"), *Counter(outcome.state for outcome in outcomes).most_common()])
    return outcomes


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.first and not options.random:
        raise UserError("--first numbers the runs of --random.")
    outcomes = random_outcomes(options) if options.random else fixed_outcomes(options)
    controller = f" --controller {shlex.quote(options.controller)}" if options.controller else ""
    for outcome in outcomes:
        if not outcome.safe:
            print(printable(f"{outcome.fault}: {'; '.join(outcome.problems)}."))
            print(printable(f"    umilegs drill {outcome.repeat}{controller}"))
    safe = sum(outcome.safe for outcome in outcomes)
    print(f"{safe} of {len(outcomes)} ended safe.")
    return {"faults": len(outcomes), "safe": safe, "passed": safe == len(outcomes), "outcomes": outcomes}
