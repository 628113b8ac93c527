"""Manipulation policies on a robot dog."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from umilegs.manipulation.policy import load_policy
    from umilegs.sim2real.bridge.protocol import Needs
    from umilegs.sim2real.bridge.server import Chunk, Observation, serve_policy
    from umilegs.sim2real.simulation.simulate import simulate
    from umilegs.wbc.loading import load_controller

__version__ = "0.1.0"
__all__ = ["Chunk", "Needs", "Observation", "load_controller", "load_policy", "serve_policy", "simulate"]
_HOMES = {"load_controller": "wbc.loading", "load_policy": "manipulation.policy", "simulate": "sim2real.simulation.simulate"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `umilegs --help` waits for none of them."""
    if name not in __all__:
        raise AttributeError(f"module 'umilegs' has no attribute {name!r}")
    return getattr(importlib.import_module(f"umilegs.{_HOMES.get(name, 'sim2real.bridge.server')}"), name)
