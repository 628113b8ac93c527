"""A check's tables, and its HTML report."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from umilegs.cli.output import write_page
from umilegs.configs.robot import TICK_S
from umilegs.sim2real.check import BUMP_HEIGHT_M, Verdict
from umilegs.sim2real.sections import Section
from umilegs.wbc.figures import Error, Figures, Trial

MOST_PLOTTED_TRIALS = 100


def shown(value: float, digits: int = 2) -> str:
    return f"{value:.{digits}f}" if math.isfinite(value) else "-"


def spread(error: Error) -> str:
    return "/".join(map(shown, (error.mean, error.p95, error.fastest_tenth)))


ROWS: dict[str, Callable[[Figures], str]] = {
    "Position, cm*": lambda figures: spread(figures.position_cm),
    "Orientation, deg*": lambda figures: spread(figures.orientation_deg),
    "Survival (95% CI)": lambda figures: "{:.0f}% ({:.0f} to {:.0f})".format(
        figures.survival_percent, *figures.survival_interval
    ),
    "Power, W": lambda figures: shown(figures.power_w, 0),
    "Heat, (N m)^2": lambda figures: shown(figures.heat, 0),
    "Jitter, mrad": lambda figures: shown(figures.jitter_mrad, 1),
}


def figure_rows(verdict: Verdict) -> list[list[str]]:
    every = {
        "MuJoCo": verdict.mujoco,
        "Training simulator": verdict.training_simulator,
        "PhysX": verdict.physx,
        "Bundled, MuJoCo": verdict.bundled,
    }
    columns = {name: figures for name, figures in every.items() if figures}
    return [
        [f"{verdict.mujoco.episodes} episodes", *columns],
        *([name, *map(show, columns.values())] for name, show in ROWS.items()),
    ]


def sweep_rows(verdict: Verdict) -> list[list[str]]:
    names = ("Position, cm*", "Survival (95% CI)", "Jitter, mrad")
    conditions = {f"Motors {delay_ms} ms late": figures for delay_ms, figures in verdict.delay_sweep_ms.items()}
    conditions[f"{100 * BUMP_HEIGHT_M:g} cm bumps"] = verdict.uneven_ground
    return [["In MuJoCo", *names], *([label, *(ROWS[name](figures) for name in names)] for label, figures in conditions.items())]


def section_rows(verdict: Verdict) -> list[list[str]]:
    def result(section: Section) -> str:
        figures = section.figures
        if section.pressing_n is not None:
            return f"{section.pressing_n:.0f} N"
        return f"{shown(figures.position_cm.mean)} cm, {shown(figures.orientation_deg.mean)} deg"

    rows = [
        [section.name, result(section), ROWS["Survival (95% CI)"](section.figures), "fail" if section.reasons else "pass"]
        for section in verdict.sections
    ]
    return [["With", "Result", "Survival (95% CI)", "Verdict"], *rows]


def tables(verdict: Verdict) -> list[list[list[str]]]:
    return [figure_rows(verdict), sweep_rows(verdict), *[section_rows(verdict)] * bool(verdict.sections)]


FOOTNOTE = "* mean / 95th percentile / mean over the fastest tenth of the motion"


def headline(verdict: Verdict) -> str:
    if not verdict.passed:
        return f"FAIL: {'; '.join(verdict.reasons)}."
    figures = verdict.mujoco
    return (
        f"PASS: {figures.position_cm.mean:.2f} cm, {figures.orientation_deg.mean:.2f} deg and {figures.survival_percent:.0f}% "
        "survival in MuJoCo, with heat, jitter, transfer and all that it claims within their limits."
    )


def plots(verdict: Verdict, trials: list[Trial]) -> Figure:
    figure = Figure(figsize=(10, 7), dpi=110, layout="constrained")
    position, angle, speed, delay = figure.subplots(2, 2).flat
    for trial in trials[:MOST_PLOTTED_TRIALS]:
        times_s = np.arange(len(trial.ticks)) * TICK_S
        colour = "tab:red" if trial.failure else "tab:blue"
        position.plot(times_s, 100 * trial.ticks[:, 0], color=colour, alpha=0.35, linewidth=0.7)
        angle.plot(times_s, np.degrees(trial.ticks[:, 1]), color=colour, alpha=0.35, linewidth=0.7)
        speed.plot(trial.ticks[::3, 2], 100 * trial.ticks[::3, 0], ".", color=colour, alpha=0.3, markersize=3)
    for name, label in (("mean", "mean"), ("p95", "95th percentile")):
        errors_cm = [getattr(figures.position_cm, name) for figures in verdict.delay_sweep_ms.values()]
        delay.plot(list(verdict.delay_sweep_ms), errors_cm, "o-", label=label)
    delay.legend()
    position.set(title="Each episode (red: it failed)", xlabel="Time, s", ylabel="Position error, cm")
    angle.set(title="Each episode", xlabel="Time, s", ylabel="Orientation error, deg")
    speed.set(title="Error against speed", xlabel="Target speed, m/s", ylabel="Position error, cm")
    delay.set(title="Error against motor delay", xlabel="Delay, ms", ylabel="Position error, cm")
    for axes in figure.axes:
        axes.set_ylim(bottom=0)
    return figure


def about(verdict: Verdict) -> str:
    return f"{verdict.controller} on {verdict.motions}, localised by {verdict.localiser}"


def failure_lines(verdict: Verdict) -> list[str]:
    return [f"{count} ended when {failure}" for failure, count in verdict.failures.items()]


def write_report(path: Path, verdict: Verdict, trials: list[Trial]) -> None:
    caveat = "This is simulation against simulation. It says nothing of faults that neither simulator has."
    write_page(
        path,
        plots(verdict, trials),
        title="Transfer check",
        about=about(verdict),
        headline=headline(verdict),
        passed=verdict.passed,
        tables=tables(verdict),
        notes=[f"{FOOTNOTE}. Errors cover the episodes that the robot survived.", *failure_lines(verdict), caveat],
    )
