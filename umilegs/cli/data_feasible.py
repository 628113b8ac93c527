"""`umilegs data feasible`."""

import argparse
import dataclasses
from collections import Counter
from typing import Any

import numpy as np
from rich.console import Console

from umilegs.cli.challenge import challenge_of
from umilegs.cli.hardware import choose_device
from umilegs.cli.output import write_html
from umilegs.cli.recordings import reading_of, tell_notes
from umilegs.errors import UserError, printable
from umilegs.sim2real.feasibility import MOST_ERROR_M, MOST_ERROR_RAD, Judge, Judgement
from umilegs.sim2real.scene import read_scene
from umilegs.trajectories.episode import Episode, Floats
from umilegs.trajectories.readers import REACHABLE_HEIGHTS_M, faulty_episodes, read_recording
from umilegs.trajectories.tracking import Conditions, NamedFile, free_paths_beside, write_tracking
from umilegs.wbc.loading import named_controller

MOST_PRINTED, PLOT_POINTS = 20, 120


def outcome(number: int, judgement: Judgement) -> dict[str, Any]:
    failure, placement_w, ticks = judgement.failure, judgement.placement_w(), judgement.trial.ticks
    return {
        "episode": number,
        "feasible": failure is None,
        **(
            dataclasses.asdict(failure) | {"time_s": round(failure.time_s, 2)}
            if failure
            else dict.fromkeys(("time_s", "cause", "detail"))
        ),
        "position_cm": round(100 * float(ticks[:, 0].mean()), 2) if len(ticks) else None,
        "orientation_deg": round(float(np.degrees(ticks[:, 1].mean())), 2) if len(ticks) else None,
        "placement": None
        if placement_w is None
        else dict(zip(("x_m", "y_m", "heading_rad"), placement_w.round(3).tolist(), strict=True)),
        "stance": judgement.stance._asdict(),
        "avoided": judgement.avoided and judgement.avoided.detail,
    }


def in_words(result: dict[str, Any]) -> str:
    if not result["feasible"]:
        return "fails at {time_s:.2f} s: {cause} ({detail})".format_map(result)
    if result["avoided"]:
        where = "from x {x_m:.2f}, y {y_m:.2f}, heading {heading_rad:.2f}".format_map(result["placement"])
        stance = "--stance {aslant_rad:g} {back_m:g} {crouch_m:g}".format_map(result["stance"])
        return f"is feasible with {stance}, {where}, as MuJoCo confirms. Otherwise {result['avoided']}"
    return "is feasible"


def polyline(x: Floats, y: Floats) -> str:
    return " ".join(map("{:.0f},{:.0f}".format, x, y, strict=True))


def plots(episode: Episode, errors: Floats, judgement: Judgement) -> dict[str, Any]:
    """Points in a 300 by 100 plot of the errors, whose limits lie at half height, and in a 100 by 100 view from above."""
    starts = np.arange(0, len(errors), 1 + len(errors) // PLOT_POINTS)
    heights = 100 - 50 * (np.maximum.reduceat(errors, starts) / (MOST_ERROR_M, MOST_ERROR_RAD)).clip(max=2)
    across = 300 * episode.times_s[starts] / episode.duration_s
    base_w = judgement.trial.qpos[:: 1 + len(judgement.trial.qpos) // 20, :2]
    paths = {"tool": episode.tool_pos_w[starts[::2], :2], "base": base_w}
    both = np.concatenate(list(paths.values()))
    centre, span_m = (both.min(0) + both.max(0)) / 2, max(np.ptp(both, axis=0).max(), 0.1)
    return {
        "position": polyline(across, heights[:, 0]),
        "angle": polyline(across, heights[:, 1]),
        "failed_at": judgement.failure and round(300 * judgement.failure.time_s / episode.duration_s),
        "seconds": episode.duration_s,
        "span_m": span_m,
        **{name: polyline(*(50 + (path - centre) * (90, -90) / span_m).T) for name, path in paths.items()},
    }


def run(options: argparse.Namespace) -> dict[str, Any]:
    reading = reading_of(options)
    named = options.out / options.path.resolve().name if options.out else options.path
    if not named.parent.is_dir():
        raise UserError(f"there is no folder {named.parent}. Make it, or pass another --out.")
    recording = read_recording(options.path, reading)
    controller = named_controller(options.controller)
    faulty = faulty_episodes(options.path, recording, reading)
    scene = options.scene and read_scene(options.scene)
    surface_m = options.surface_height if options.surface_height is not None else (scene and scene.table_height_m) or 0
    if (lowest_m := surface_m + min(e.tool_pos_w[:, 2].min() for e in recording.episodes)) > REACHABLE_HEIGHTS_M[1] - 0.4:
        recording.notes.append(
            f"It stays {lowest_m:.2f} m above the floor. Try --surface-height {surface_m + 0.1 - lowest_m:.2f}."
        )
    tell_notes(options.path, recording)
    challenge, scene_file = challenge_of(options), options.scene and NamedFile.of(options.scene)
    conditions = Conditions(surface_m, NamedFile.of(controller.path), scene_file, options.seed, challenge)
    sound = {number: episode for number, episode in enumerate(recording.episodes) if number not in faulty}
    choose_device("cpu")
    with Console(stderr=True).status(f"Playing {len(sound):,} episode(s)"):
        placed = [episode.poses_only().moved(None, (0, 0, surface_m)) for episode in sound.values()]
        judgements = dict(zip(sound, Judge(controller, placed, scene, options.seed, challenge).judge_all(), strict=True))

    errors = [
        judgements[number].errors_at(episode.times_s) if number in sound else np.full((len(episode.times_s), 2), np.inf)
        for number, episode in enumerate(recording.episodes)
    ]
    results = [outcome(number, judgement) for number, judgement in judgements.items()]
    causes = Counter(result["cause"] for result in results if not result["feasible"])
    feasible = len(results) - causes.total()
    headline = f"{feasible:,} of {len(results):,} episode(s) are feasible, on a surface {surface_m:g} m above the floor"
    headline += f", with {challenge}" if challenge else ""
    headline += "".join(f"; {count:,} {cause}" for cause, count in causes.most_common()) + "."
    cards = [
        result
        | plots(sound[n], errors[n], judgements[n])
        | {"name": recording.name(n), "words": in_words(result), "task": sound[n].task}
        for result in sorted(results, key=lambda result: (result["feasible"], not result["avoided"]))
        for n in [result["episode"]]
    ]
    limits = {"most_cm": 100 * MOST_ERROR_M, "most_deg": np.degrees(MOST_ERROR_RAD)}
    tracking, report = free_paths_beside(named)
    verdicts = [number in sound and not judgements[number].failure for number in range(len(errors))]
    write_tracking(tracking, recording.episodes, errors, verdicts, conditions)
    write_html(
        report,
        "feasibility.html",
        path=options.path.resolve().name,
        headline=headline,
        notes=[f"This is for {conditions}.", *recording.notes],
        cards=cards,
        **limits,
    )
    remarkable = [f"{card['name']} {card['words']}." for card in cards if card["avoided"] or not card["feasible"]]
    print("\n".join(map(printable, [*remarkable[:MOST_PRINTED], f"Report: {report}", f"Errors by frame: {tracking}", headline])))
    totals = {
        "episodes": len(results),
        "feasible": feasible,
        "causes": causes,
        "surface_height_m": surface_m,
        "conditions": conditions,
    }
    return totals | {"notes": recording.notes, "report": str(report), "tracking": str(tracking), "results": results}
