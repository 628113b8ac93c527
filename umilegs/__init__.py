"""Manipulation policies on a robot dog."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from umilegs.wbc.loading import Controller

__version__ = "0.1.0"
__all__ = ["load_controller"]


def load_controller(path: str | PathLike[str] | None = None) -> "Controller":
    """The controller in an exported file, or the bundled one."""
    from umilegs.wbc import loading  # Here, so that `umilegs --help` does not wait for ONNX Runtime

    return loading.load_controller(path)
