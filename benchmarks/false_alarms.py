"""Ordinary motion under the real runtime and its default limits, in one run. It should never stop.

python benchmarks/false_alarms.py MINUTES LOCALISER SEED [CONTROLLER]
"""

import sys

import numpy as np

import umilegs
from umilegs.errors import UserError
from umilegs.sim2real.drill.scenario import Scenario
from umilegs.sim2real.runtime.operator import Press
from umilegs.sim2real.runtime.sources import Playback, placed_at, require_playable
from umilegs.sim2real.runtime.states import FINISHED, State
from umilegs.trajectories.generator import KINDS, generate_episode

minutes, localiser, seed = float(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rng, played, stops = np.random.default_rng(seed), 0, []
with Scenario(umilegs.load_controller(*sys.argv[4:]), seed, localiser) as scenario:
    pilot = scenario.pilot
    scenario.press(Press.STAND, 15, State.STANDING)
    scenario.press(Press.GO, 0.5)
    while scenario.robot.time_s < 60 * minutes and pilot.state is State.HOLDING:
        episode = generate_episode(rng, rng.choice(list(KINDS), p=[kind.share for kind in KINDS.values()]))
        try:  # As `run` would before standing. Most tosses are too fast, and some walks would leave the radius
            require_playable(placed_at(episode, pilot.tool.latest, 0), pilot.limits, pilot.reach)
            if np.hypot(*placed_at(episode, pilot.tool.latest, 0).tool_pos_w[:, :2].T).max() > pilot.limits.radius_m:
                continue
        except UserError:
            continue
        pilot.source, played = Playback(episode), played + 1
        scenario.press(Press.GO, 30, lambda: pilot.state is not State.TRACKING)
        if pilot.reason != FINISHED:
            stops.append(f"{scenario.robot.time_s:.0f} s: {pilot.reason}")
            scenario.run(2)
    print(f"{played} motions in {scenario.robot.time_s / 60:.1f} minutes, and {len(stops)} stops.", *stops, sep="\n")
    print(*scenario.judge.problems.values(), sep="\n")
sys.exit(bool(stops))
