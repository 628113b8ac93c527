"""`umilegs check --log`."""

import argparse
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from umilegs.cli.commands import build_parser
from umilegs.cli.output import print_table, report_path, write_page
from umilegs.errors import UserError
from umilegs.sim2real.log_replay import replayed
from umilegs.trajectories.formats.run_log import Event, read_log
from umilegs.trajectories.recording import blaming

MOST_POINTS = 3000
APPLY = ("log", "report", "json", "module", "exits_by_verdict")


def run(options: argparse.Namespace) -> dict[str, Any]:
    usual = vars(build_parser().parse_args(["check"]))
    if given := [name for name, value in usual.items() if name not in APPLY and getattr(options, name) != value]:
        refused = ", ".join("CONTROLLER" if name == "controller" else f"--{name.replace('_', '-')}" for name in given)
        raise UserError(f"--log replays the commands that the run sent, so it takes no {refused}. Leave that out.")
    report, log = report_path(options.report, options.log), read_log(options.log)
    with blaming(str(options.log)):
        gap = replayed(log)
    names, misses_mrad = log.header.joint_names, 1000 * (gap.measured - gap.simulated)
    gaps_mrad = dict(zip(names, np.sqrt((misses_mrad**2).mean(0)).round(1).tolist(), strict=True))
    overall_mrad = round(float(np.sqrt((misses_mrad**2).mean())), 1)
    worst = max(names, key=gaps_mrad.__getitem__)
    headline = f"The joints are {overall_mrad} mrad from the model's, and {worst} is the furthest, at {gaps_mrad[worst]}."

    figure = Figure(figsize=(11, 11), dpi=100, layout="constrained")
    shown = slice(None, None, 1 + len(gap.times_s) // MOST_POINTS)
    for axes, name, *curves in zip(
        figure.subplots(6, 3, sharex=True).flat, names, gap.measured.T, gap.simulated.T, misses_mrad.T / 1000, strict=True
    ):
        for curve, label in zip(curves, ("measured", "MuJoCo", "gap"), strict=True):
            axes.plot(gap.times_s[shown], curve[shown], linewidth=0.7, label=label)
        axes.set_title(name, fontsize=9, parse_math=False)
    figure.axes[0].legend(fontsize=8)
    figure.supxlabel("Time, s")
    figure.supylabel("Angle, rad")
    events = [(round(event.time_s - log.ticks[0].time_s, 2), event.text) for event in log.messages[Event]]
    tables = [[("Time, s", "Event"), *events], [("Joint", "Gap, mrad RMS"), *gaps_mrad.items()]]
    about = f"The commands in {options.log.name}, played on MuJoCo, which is put back to the logged state every half second."
    write_page(
        report, figure, title="A run against the model", about=about, headline=headline, passed=None, tables=tables, notes=[]
    )
    for table in tables:
        print_table(table)
    print(f"Report: {report}\n{headline}")
    return {"ticks": len(log.ticks), "gap_mrad": overall_mrad, "joints_mrad": gaps_mrad, "events": events, "report": str(report)}
