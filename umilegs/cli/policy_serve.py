"""`umilegs policy serve`."""

import argparse
import sys
import time

from umilegs.cli.processes import torch_device
from umilegs.manipulation.pacing import Pacer
from umilegs.manipulation.policy import load_policy
from umilegs.manipulation.quick import quickened
from umilegs.manipulation.serving import ServedPolicy
from umilegs.sim2real.bridge.keys import endpoint, read_keys
from umilegs.sim2real.bridge.server import Chunk, Observation, serve_policy
from umilegs.sim2real.runtime.plan import COMMITTED_S

REPORT_EVERY = 100


def run(options: argparse.Namespace) -> None:
    endpoint(options.address, read_keys(options.key, "policy") is not None)
    policy, found = quickened(load_policy(options.path), torch_device(options.device))
    pacer = Pacer(inference_s := found["latency_ms"] / 1000)
    served = ServedPolicy(policy, options.mask, options.slowing, pacer if options.pacing else None)
    actions, durations_s = policy.shape.actions, []
    print(f"Warmed up: {found['latency_ms']:g} ms a chunk, {' and '.join(found['changes']) or 'exact'}.", file=sys.stderr)
    if (slowing := (pacer.reaction_s + inference_s + COMMITTED_S) / (actions.steps * actions.step_s)) > options.slowing:
        print(
            f"Its chunks will run out before the next arrives. Use a faster device, or --slowing {slowing + 0.1:.1f}.",
            file=sys.stderr,
        )

    def timed(seen: Observation) -> Chunk:
        started_s, chunk = time.perf_counter(), served(seen)
        durations_s.append(time.perf_counter() - started_s)
        if len(durations_s) == REPORT_EVERY:
            print(
                f"Chunks take {1000 * sum(durations_s) / REPORT_EVERY:.0f} ms, and at most {1000 * max(durations_s):.0f}.",
                file=sys.stderr,
            )
            durations_s.clear()
        return chunk

    serve_policy(timed, served.needs, options.address, options.key)
