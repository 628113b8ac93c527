"""From a run's options to its bridge."""

import os
from collections.abc import Callable

from umilegs.configs.runtime import RunSettings
from umilegs.errors import UserError
from umilegs.sim2real.bridge.client import Bridge
from umilegs.sim2real.bridge.keys import endpoint, read_keys, require_dialable
from umilegs.sim2real.bridge.umi_client import UmiBridge
from umilegs.sim2real.bridge.umi_config import umi_policy
from umilegs.sim2real.drivers.camera import Camera


def bridge_maker(
    address: str, key_path: str | os.PathLike[str] | None, settings: RunSettings, is_umi: bool
) -> Callable[[Camera | None], Bridge]:
    """Checks the address, the key and the settings now, and opens nothing until what it returns is called."""
    keys = read_keys(key_path, "robot")
    try:
        server = endpoint(address, may_leave_loopback=keys is not None)
    except UserError as problem:
        advice = " A UMI server has no keys: reach it through `umilegs policy relay` or an SSH tunnel." if is_umi else ""
        raise UserError(f"{problem}{advice}") from None
    require_dialable(server)
    if not is_umi:
        return lambda camera: Bridge(server, keys, settings.bridge, camera)
    policy = umi_policy(settings.bridge)
    if policy.needs.picture_ages_s and not settings.camera:
        raise UserError("a UMI server needs pictures. Name the wrist camera with --camera.")
    return lambda camera: UmiBridge(server, keys, settings.bridge, camera, policy)
