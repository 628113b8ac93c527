"""`umilegs policy relay`."""

import argparse

from umilegs.sim2real.bridge.umi_relay import relay_umi_server


def run(options: argparse.Namespace) -> None:
    relay_umi_server(options.server, options.address, options.key)
