"""`umilegs import`."""

import argparse
from typing import Any

from umilegs.cli.options import given_settings
from umilegs.configs.layers import overridden
from umilegs.configs.paper import PaperSettings
from umilegs.errors import UserError
from umilegs.files import require_free
from umilegs.wbc.importing import USUAL_TIMES_S, import_controller, read_actor, read_config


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
    import_controller(actor, paper, options.out)
    print(
        f"Wrote {options.out}, with targets at {', '.join(f'{s:g}' for s in paper.target_times_s)} s. Run `umilegs check` on it."
    )
    return {"out": str(options.out), "settings": paper}
