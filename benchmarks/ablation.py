"""What each part of the controller is worth: train without it, then examine on held-out generated motions.

Prints a Markdown table of means and standard deviations over the seeds.
"""

import argparse
import sys

import numpy as np
import torch

from umilegs.cli.hardware import choose_device
from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings
from umilegs.envs.robot import Robot
from umilegs.trajectories.generator import generate_episodes
from umilegs.wbc.exam import Exam
from umilegs.wbc.figures import summarise
from umilegs.wbc.trainer import Trainer

VARIANTS = {
    "Everything": {},
    "No preview": {"features": "no-preview"},
    "Body-frame targets": {"features": "body-frame"},
    "No IK prior": {"arm_prior": False},
    "No estimator": {"estimator": False},
}
PHONE_ALONE = {"phone_share": 1, "short_preview_share": 0, "push_m_s": 0, "payload_kg": 0, "tool_force_n": 0}


def score(settings: Settings, iterations: int, device: torch.device) -> list[float]:
    """Centimetres, degrees and survival under motion capture, then under a phone."""
    trainer = Trainer(Robot(), settings, [], device)
    for _ in range(iterations):
        trainer.iterate()
    calm = overridden(settings, {"task": PHONE_ALONE}, "ablation")
    episodes = generate_episodes(200, settings.seed, held_out=True)
    exam = Exam(trainer.fleet.controller, calm, trainer.networks(), len(episodes))
    results = [summarise(exam.play(episodes, 0, roughness)) for roughness in (0, 1)]
    return [value for its in results for value in (its.position_cm.mean, its.orientation_deg.mean, its.survival_percent)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=250)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options, device = parser.parse_args(), choose_device("auto")
    print("| Controller | Motion capture: cm | deg | Survival, % | Phone: cm | deg | Survival, % |\n" + "|---" * 7 + "|")
    for name in options.variants:
        changes, scores = VARIANTS[name], []
        for seed in range(options.seeds):
            scores.append(score(overridden(Settings(), {"seed": seed, "controller": changes}, name), options.iterations, device))
            print(name, seed, np.round(scores[-1], 2), file=sys.stderr, flush=True)
        columns = zip(np.mean(scores, 0), np.std(scores, 0), (2, 2, 0) * 2, strict=True)
        cells = [f"{mean:.{digits}f} ± {spread:.{digits}f}" for mean, spread, digits in columns]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
