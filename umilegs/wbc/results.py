"""The controllers in a run's folder. Training on never costs one that was better."""

import math
from pathlib import Path

import msgspec

from umilegs.files import read_limited, write_atomically
from umilegs.wbc.loading import MOST_BYTES, load_controller

LATEST, UNCHECKED, BEST, BEST_SCORE = "controller.onnx", "unchecked.onnx", "best.onnx", "best.json"


class Score(msgspec.Struct):
    """Of a check."""

    passed: bool
    survival_percent: float
    position_cm: float | None  # None if no episode was survived
    format: int = 1

    def rank(self) -> tuple[bool, float, float]:
        return self.passed, self.survival_percent, -(math.inf if self.position_cm is None else self.position_cm)


def export_path(folder: Path) -> Path:
    """A controller that is already there stays until its successor has been checked."""
    return folder / (UNCHECKED if (folder / LATEST).exists() else LATEST)


def keep(checked: Path, score: Score) -> None:
    """Make it the folder's latest controller, and its best if it is."""
    latest, best, best_score = (checked.with_name(name) for name in (LATEST, BEST, BEST_SCORE))
    to_beat = msgspec.json.decode(read_limited(best_score, MOST_BYTES), type=Score) if best_score.exists() else None
    if to_beat is None and checked != latest:  # Nothing says how good the last one was
        latest.replace(latest.with_stem(f"controller-{load_controller(latest).description.training.samples}"))
    if to_beat is None or score.rank() >= to_beat.rank():
        write_atomically(best, checked.read_bytes())
        write_atomically(best_score, msgspec.json.encode(score))
    checked.replace(latest)
