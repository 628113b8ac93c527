"""The options that play a motion with a load, against a force or over ground."""

import argparse

from umilegs.cli.options import Parser, number
from umilegs.configs.challenge import MAX_SLOPE_DEG, MAX_STEP_M, Challenge, GroundKind

GROUNDS: dict[GroundKind, str] = {
    "step": "One step, this high.",
    "kerb": "Up, 1 m along, and down again.",
    "stairs": "Four, each this high and 0.3 m deep.",
    "ramp": "1.5 m long, at this slope.",
}


def add_challenge(parser: Parser) -> None:
    group = parser.add_argument_group("what the motion is played against. A negative size of ground goes down")
    group.add_argument("--load", type=number(0, 20), default=0, metavar="KG", help="Held at the tool.")
    group.add_argument("--drag", type=number(0, 200), default=0, metavar="N", help="Resists the tool's motion, as a drawer does.")
    grounds = group.add_mutually_exclusive_group()
    for kind, about in GROUNDS.items():
        most, unit = (MAX_SLOPE_DEG, "DEG") if kind == "ramp" else (MAX_STEP_M, "M")
        grounds.add_argument(f"--{kind}", type=number(-most, most), metavar=unit, help=about)


def challenge_of(options: argparse.Namespace) -> Challenge:
    ground = next((kind for kind in GROUNDS if getattr(options, kind)), None)
    return Challenge(options.load, options.drag, ground, getattr(options, ground) if ground else 0)
