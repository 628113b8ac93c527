"""`umilegs policy replay`."""

import argparse

from umilegs.cli.recordings import chosen_episode
from umilegs.sim2real.bridge.replay_policy import ReplayPolicy
from umilegs.sim2real.bridge.server import serve_policy


def run(options: argparse.Namespace) -> None:
    serve_policy(ReplayPolicy(chosen_episode(options.path, options)), address=options.address, key=options.key)
