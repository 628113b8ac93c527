"""`umilegs view`."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from umilegs.cli.recordings import chosen_episode
from umilegs.errors import UserError
from umilegs.sim2real.runtime.sources import require_playable
from umilegs.sim2real.simulation.rendering import FILM_HZ, TICKS_A_FRAME, Eye
from umilegs.sim2real.simulation.shows import LIMITS, LoggedRun, Simulation
from umilegs.trajectories.episode import Image
from umilegs.trajectories.formats.run_log import read_log
from umilegs.trajectories.images import require_film_name, write_film
from umilegs.trajectories.recording import blaming
from umilegs.wbc.loading import named_controller

LONGEST_FILM_S = 120


def show_maker(options: argparse.Namespace) -> Callable[[str, str], Simulation | LoggedRun]:
    """From a controller's name and a localiser's."""
    if options.log:
        log = read_log(options.log)
        return lambda *_: LoggedRun(log)
    episode = chosen_episode(options.data, options) if options.data else None
    if episode:
        with blaming(f"{options.data}: episode {options.episode}"):
            require_playable(episode, LIMITS)
    return lambda controller, localiser: Simulation(named_controller(controller), localiser, episode)


def filmed(show: Simulation | LoggedRun) -> Iterator[Image]:
    with contextlib.closing(Eye(show.model, 640, 400)) as eye:
        eye.view.distance, eye.view.azimuth, eye.view.elevation = 1.7, 120, -24
        eye.view.lookat = (show.data.qpos[:3] + show.target_w[:3]) / 2
        for _ in range(LONGEST_FILM_S * FILM_HZ):
            eye.view.lookat += 0.1 * ((show.data.qpos[:3] + show.target_w[:3]) / 2 - eye.view.lookat)
            yield eye.look(show.data, marks=[show.target_w[:3]])
            if not all(show.step() for _ in range(TICKS_A_FRAME)):
                return
    print(f"The video stops after {LONGEST_FILM_S} s, and the motion goes on.", file=sys.stderr)


def run(options: argparse.Namespace) -> dict[str, Any] | None:
    if options.video and not (options.data or options.log):
        raise UserError("--video needs something to play. Pass --data or --log.")
    make_show = show_maker(options)
    controllers = list(dict.fromkeys([*options.controller, "bundled"]))
    if options.video:
        require_film_name(options.video)
        write_film(options.video, filmed(make_show(controllers[0], options.localiser)), FILM_HZ)
        print(f"Wrote {options.video}.")
        return {"video": str(options.video)}
    from umilegs.cli.viewer import Viewer

    for name in controllers:
        named_controller(name)
    Viewer(make_show, controllers, options.localiser, options.port, is_draggable=not (options.data or options.log)).run()
    return None
