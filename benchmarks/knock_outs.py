"""What each rugged part is worth: export the bundled controller without it, with no retraining, and play it in MuJoCo.

Prints a Markdown table of centimetres and survival.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from umilegs.configs.challenge import Challenge
from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings
from umilegs.envs.robot import Robot
from umilegs.sim2real.replay import Replay, replay
from umilegs.sim2real.sections import carries, there_and_back
from umilegs.wbc import gait_prior, reflexes
from umilegs.wbc.controller import WholeBodyController
from umilegs.wbc.export import export_controller
from umilegs.wbc.figures import summarise
from umilegs.wbc.loading import load_controller
from umilegs.wbc.networks import actor_of, stored_networks

NO_NETWORK = "No network"
KNOCK_OUTS = {
    "Everything": {},
    NO_NETWORK: {},
    "No alarm, so no reflexes": {(reflexes, "alarming"): lambda *_: torch.zeros(())},
    "Higher steps, and no other reflex": {
        (reflexes, name): 0 * getattr(reflexes, name) for name in ("RESPONSE_GAINS", "BALANCE_GAINS")
    },
    "No leaning or rising": {(gait_prior, name): 0.0 for name in ("LEANING_SHARE", "SLOPE_LEAN_M", "RISE_M")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10)
    count, rng, bundled = parser.parse_args().episodes, np.random.default_rng(0), load_controller()
    training, networks = bundled.description.training, stored_networks(bundled)
    shape = overridden(Settings(), training.settings, "bundled").controller
    jobs = {
        Challenge(ground="kerb", ground_size=0.1): carries(count, 0),
        Challenge(ground="ramp", ground_size=15): carries(count, 0),
        Challenge(drag_n=20): [there_and_back(rng, -0.4, (0.8, 0.95)) for _ in range(count)],
    }
    print(f"| Controller | {' | '.join(map(str, jobs))} |\n" + "|---" * (len(jobs) + 1) + "|")
    for name, changes in KNOCK_OUTS.items():
        actor = actor_of(networks, shape.activation).requires_grad_(False)
        for parameter in actor[-1].parameters():
            parameter *= name != NO_NETWORK
        with contextlib.ExitStack() as stack:
            for (module, constant), value in changes.items():
                stack.enter_context(mock.patch.object(module, constant, value))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "controller.onnx"
            export_controller(path, WholeBodyController(Robot(), shape), actor, networks, training)
            results = [
                summarise([replay(Replay(path, e, (0, i), 0.016, "iphone", challenge=challenge)) for i, e in enumerate(episodes)])
                for challenge, episodes in jobs.items()
            ]
        cells = [f"{its.position_cm.mean:.1f}, {its.survival_percent:.0f}%".replace("nan, ", "") for its in results]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
