"""`umilegs drill`."""

import argparse
import importlib.util
from typing import Any

from rich.console import Console

from umilegs.cli.output import print_table
from umilegs.errors import UserError
from umilegs.sim2real.drill import faults
from umilegs.wbc.loading import named_controller

OVER_DDS = ("loop-killed", "loop-hung")


def run(options: argparse.Namespace) -> dict[str, Any]:
    known = [*faults.FAULTS, *OVER_DDS]
    controller = named_controller(options.controller)
    outcomes = []
    if unknown := set(options.only or ()) - set(known):
        raise UserError(f"there is no fault {min(unknown)}. The faults are: {', '.join(known)}.")
    for name in options.only or known:
        with Console(stderr=True).status(name):
            if name not in OVER_DDS:
                outcomes.append(faults.drilled(name, controller, options.seed))
            elif importlib.util.find_spec("cyclonedds"):
                from umilegs.sim2real.drill import killed_loop

                outcomes.append(killed_loop.drilled(name, controller, options.seed))
            else:
                outcomes.append(faults.Outcome(name, "damped", "not run", "", None, False, ["it needs the extra `robot`"]))
    rows = [
        (o.fault, o.state, "-" if o.after_s is None else o.after_s, o.reason, "; ".join(o.problems) or "yes") for o in outcomes
    ]
    print_table([("Fault", "Ends", "Reacts in, s", "Because", "Safe"), *rows])
    safe = sum(outcome.safe for outcome in outcomes)
    print(f"{safe} of {len(outcomes)} faults ended in their safe state.")
    return {"faults": len(outcomes), "safe": safe, "passed": safe == len(outcomes), "outcomes": outcomes}
