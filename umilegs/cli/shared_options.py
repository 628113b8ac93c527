"""Options and help that several groups of commands share."""

from typing import Any

from umilegs.cli.options import SEED, Parser

DATA_HELP = (
    "A UMI plan, session or zarr, a UMI-on-Legs pickle, a LeRobot or RLDS set, a ROS bag, FastUMI's HDF5, a recording from "
    "iPhUMI, Record3D, the Stick or Stray Scanner, an ARKit log, Motive's or any other CSV, TUM or KITTI text, "
    "or a folder of them."
)


def add_group(commands: Any, name: str, summary: str) -> Any:
    return commands.add_parser(name, help=summary, description=summary).add_subparsers(dest="action", required=True)


def add_controller(parser: Parser) -> None:
    parser.add_argument("--controller", metavar="FILE", help="A controller.onnx. [bundled]")


def add_seed(parser: Parser, picks: str = "the simulated robot's noise") -> None:
    parser.add_argument("--seed", type=SEED, default=0, metavar="N", help=f"Picks {picks}. [0]")
