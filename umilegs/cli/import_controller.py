"""`umilegs import`."""

import argparse
from typing import Any

import msgspec

from umilegs.cli.options import given_settings
from umilegs.configs.layers import overridden
from umilegs.configs.paper import PaperSettings
from umilegs.envs.robot import Robot
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.wbc.export import export_controller
from umilegs.wbc.importing import USUAL_TIMES_S, ImportedController, read_actor, read_config
from umilegs.wbc.loading import IMPORTED, Provenance


def run(options: argparse.Namespace) -> dict[str, Any]:
    require_free(options.out)
    (actor, targets), config = read_actor(options.path), options.path.with_name("config.pkl")
    paper = PaperSettings(target_times_s=USUAL_TIMES_S.get(targets, ()))
    paper = overridden(paper, read_config(config) if config.exists() else {}, str(config))
    paper = overridden(paper, given_settings(options), "on the command line")
    if not paper.position_scale:
        raise UserError(
            f"there is no {config} to give the position scale. Pass --position-scale: the released checkpoints need 2 to 4."
        )
    if len(paper.target_times_s) != targets:
        raise UserError(f"{options.path} sees {targets} targets. Pass that many --target-times-s.")
    provenance = Provenance({IMPORTED: msgspec.to_builtins(paper)}, 0, 0, "Isaac Gym", [])
    export_controller(options.out, ImportedController(Robot(), paper), actor, actor.state_dict(prefix="actor."), provenance)
    print(
        f"Wrote {options.out}, with targets at {', '.join(f'{s:g}' for s in paper.target_times_s)} s. Run `umilegs check` on it."
    )
    return {"out": str(options.out), "settings": paper}
