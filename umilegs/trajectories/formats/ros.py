"""A ROS bag as one episode: the chosen poses, with every other topic's nearest message at each of them."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from umilegs.configs.reading import Reading
from umilegs.errors import UserError
from umilegs.trajectories.episode import PICTURES, Field, Flaw, Floats, Images
from umilegs.trajectories.formats.alignment import Stream, is_covered, nearest, picture_labels, track_at
from umilegs.trajectories.formats.columns import episode_of_arms
from umilegs.trajectories.formats.ros_streams import Bag, Series, picture_of, read_bag
from umilegs.trajectories.formats.states import MAX_LISTED, TASK_NAME
from umilegs.trajectories.formats.table import require_values
from umilegs.trajectories.formats.units import assumptions
from umilegs.trajectories.poses import quaternions_of_axes, to_axes
from umilegs.trajectories.recording import Recording, Track, at_first, blaming, task_labels
from umilegs.trajectories.streams import meant

SIDE = re.compile("left|right")
GRIPPER, COMMANDED = re.compile("gripper|finger|width|jaw"), re.compile("cmd|command|target|goal|desired|action|force|effort")
MAX_BLENDED_S = 0.25  # Between two widths
MAX_DELAY_S = 1.0  # Stamps that lag their arrival by this much more than the poses' are on another clock


class Clock:
    """The poses' own stamps. A series without stamps, or with another clock's, is placed by when it arrived."""

    def __init__(self, poses: Series) -> None:
        has_stamps = len(set(poses.stamps_ns)) > 1
        self.origin_ns = (poses.stamps_ns if has_stamps else poses.logs_ns)[0]
        self.delay_ns = self._delay_ns(poses) if has_stamps else 0
        self._poses = poses if has_stamps else None

    @staticmethod
    def _delay_ns(series: Series) -> int:
        return int(np.median(np.asarray(series.logs_ns) - np.asarray(series.stamps_ns)))

    def times_s(self, series: Series) -> Floats:
        has_stamps = series is self._poses or (
            len(set(series.stamps_ns)) > 1 and abs(self._delay_ns(series) - self.delay_ns) < MAX_DELAY_S * 1e9
        )
        times_ns = np.asarray(series.stamps_ns) if has_stamps else np.asarray(series.logs_ns) - self.delay_ns
        return (times_ns - self.origin_ns) / 1e9


def chosen_poses(bag: Bag, reading: Reading) -> str:
    topics, frames = ([name for name, each in bag.series.items() if each.kind == kind] for kind in ("pose", "tf"))
    if not topics and not frames:
        seen = ", ".join(list(bag.unread)[:MAX_LISTED]) or "none"
        raise UserError(f"has no poses among its topics ({seen}). Record a PoseStamped, an Odometry, a TransformStamped or /tf")
    if given := reading.topic or reading.body:
        return meant(given, topics + frames, "--topic")
    if len(found := topics or frames) == 1:
        return found[0]
    if len(found) == 2 and other_side(found[0]) == found[1]:
        return next(name for name in found if "right" in name)
    listed = ", ".join((topics + frames)[: 2 * MAX_LISTED])
    raise UserError(f"has several topics or tf frames with poses. Pass the gripper's as --topic: {listed}")


def other_side(name: str) -> str:
    return SIDE.sub(lambda side: "left" if side[0] == "right" else "right", name)


def chain_of(name: str, series: dict[str, Series]) -> list[Series]:
    """A topic alone, or tf's links from a frame up to the root of its tree."""
    chain = [series[name]]
    while chain[0].kind == "tf" and (parent := series.get(chain[-1].frame)) is not None and parent.kind == "tf":
        if len(chain) > len(series):
            raise UserError(f"has a loop in its tf tree above {name}. Pass a topic of poses as --topic")
        chain.append(parent)
    return chain


def link_at(link: Series, clock: Clock, times_s: Floats) -> Track:
    if link.is_static or len(link.logs_ns) == 1:
        return Track(*np.split(np.tile(link.values[-1], (len(times_s), 1)), [3], axis=1))
    return track_at(clock.times_s(link), link.values[:, :3], link.values[:, 3:], times_s)


def composed(links: list[Track]) -> Track:
    """The first link's frame in the last one's parent."""
    pos, quat = links[0][:2]
    for link in links[1:]:
        outer, inner = (to_axes(np.where(q.any(1, keepdims=True), q, np.nan)) for q in (link.turn_w, quat))
        pos, quat = link.pos_w + np.matvec(outer, pos), quaternions_of_axes(outer @ inner)
    return Track(pos, quat)


def chosen_gripper(series: dict[str, Series], side: str | None, reading: Reading) -> tuple[str | None, list[str]]:
    """A joint is never taken unasked: it may be an angle, or one finger's half of the width."""
    single = [
        name for name, each in series.items() if each.kind == "joint" or (each.kind == "numbers" and len(each.columns) == 1)
    ]
    if reading.gripper:
        return meant(reading.gripper, single, "--gripper"), []
    likely = [name for name in single if GRIPPER.search(name) and not COMMANDED.search(name) and (not side or side in name)]
    if len(widths := [name for name in likely if "width" in name and series[name].kind == "numbers"]) == 1:
        return widths[0], [f"The gripper's width is read from {widths[0]}."]
    advice = f"No widths are read. Pass --gripper with one of {', '.join(likely[:MAX_LISTED])}, and its --gripper-range."
    return None, [advice] * bool(likely)


def widths_at(gripper: Series, clock: Clock, times_s: Floats) -> Floats:
    stamps_s = clock.times_s(gripper)
    order = np.argsort(stamps_s, kind="stable")
    stamps_s, widths = stamps_s[order], gripper.values[order, 0]
    held = widths[(np.searchsorted(stamps_s, times_s, "right") - 1).clip(0)]  # Some grippers only speak when they move
    step_s = np.diff(stamps_s, prepend=-np.inf, append=np.inf)[np.searchsorted(stamps_s, times_s, "right")]
    return np.where(step_s < MAX_BLENDED_S, np.interp(times_s, stamps_s, widths), held)


def pictures_at(path: Path, topic: str, series: Series, stamps_s: Floats, times_s: Floats) -> Stream:
    images = Images(
        functools.partial(picture_of, path, topic, series), nearest(stamps_s, times_s), label(topic), series.kind == "colour"
    )
    if (covered := is_covered(stamps_s, times_s)).all():
        return [images], ()
    frame, where = at_first(~covered)
    return [images], (Flaw(PICTURES, "warning", frame, f"has no fresh picture on {topic} {where}, so the nearest stands in"),)


def label(topic: str) -> str:
    return topic.strip("/").replace("/", "_")


def other_topics(path: Path, others: dict[str, Series], clock: Clock, times_s: Floats) -> dict[str, Any]:
    """Episode's fields, pictures, task and flaws."""
    require_values(len(times_s) * sum(len(series.columns) for series in others.values()))
    fields, streams, labels = {}, [], dict[str, Any]()
    for name, series in others.items():
        stamps_s = clock.times_s(series)
        if series.kind in ("colour", "map"):
            streams.append(pictures_at(path, name, series, stamps_s, times_s))
        elif series.kind == "text":  # A text holds until the next
            texts = np.array(series.texts, object)[(np.searchsorted(stamps_s, times_s, "right") - 1).clip(0)]
            if TASK_NAME.search(name) and not labels:
                labels = task_labels(texts)
            else:
                fields[label(name)] = Field(texts)
        elif not series.is_static:
            fields[label(name)] = Field(series.values[nearest(stamps_s, times_s)], series.columns)
    return labels | picture_labels(streams) | {"fields": fields}


def twin_of(name: str, series: dict[str, Series]) -> str | None:
    """The other arm's poses, if they are in the same world."""
    twin = other_side(name)
    if twin == name or twin not in series or series[twin].kind != series[name].kind:
        return None
    return twin if chain_of(twin, series)[-1].frame == chain_of(name, series)[-1].frame else None


def damage_in(bag: Bag) -> tuple[Flaw, ...]:
    messages = [
        f"has {count:,} message(s) on {topic} that are damaged or unlike the first. They are dropped"
        for topic, count in bag.unread.items()
        if count and topic in bag.series
    ]
    messages += ["stops short, as after a power cut. It is read up to there"] * (not bag.is_whole)
    return tuple(Flaw("dropped rows", "warning", None, message) for message in messages)


def followed_poses(chain: list[Series]) -> tuple[Clock, Floats, Track]:
    """At the times of the first link that moves."""
    timed = next((link for link in chain if not link.is_static and len(link.logs_ns) > 1), chain[0])
    clock = Clock(timed)
    order = np.argsort(clock.times_s(timed), kind="stable")  # Messages may arrive out of turn
    times_s, own = clock.times_s(timed)[order], Track(timed.values[order, :3], timed.values[order, 3:])
    return clock, times_s, composed([own if link is timed else link_at(link, clock, times_s) for link in chain])


def read(path: Path, reading: Reading) -> Recording:
    bag = read_bag(path)
    if not bag.is_whole and not bag.series:
        raise UserError("is cut short before its first pose. Copy it again, or run `mcap recover` on it")
    series, name = bag.series, chosen_poses(bag, reading)
    chain, twin = chain_of(name, series), twin_of(name, series)
    clock, times_s, track = followed_poses(chain)
    side = SIDE.findall(name)[0] if twin else None
    gripper, notes = chosen_gripper(series, side, reading)
    arms = {side: track._replace(width_m=widths_at(series[gripper], clock, times_s) if gripper else None)}
    used = {name, twin, gripper}
    if twin and side:
        track = composed([link_at(link, clock, times_s) for link in chain_of(twin, series)])
        if gripper and (other := other_side(gripper)) != gripper and other in series:
            track = track._replace(width_m=widths_at(series[other], clock, times_s))
            used.add(other)
        arms[other_side(side)] = track
    labels = other_topics(path, {key: each for key, each in series.items() if key not in used}, clock, times_s)
    with blaming("episode 0"):
        episode = episode_of_arms(times_s, arms, **labels | {"flaws": labels["flaws"] + damage_in(bag)})

    notes.append(f"The poses are those of {name}{f' in the frame {chain[-1].frame}' if chain[-1].frame else ''}.")
    if not reading.topic and chain[0].kind == "pose" and any(each.kind == "tf" for each in series.values()):
        notes.append("The bag has tf frames too. Pass --topic for one of those.")
    if labels["fields"]:
        notes.append("Each frame keeps the nearest message of every other topic.")
    ignored = [topic for topic, count in bag.unread.items() if count and topic not in series]
    chained = used | {link.frame for link in chain}
    ignored += [f"the static frame {frame}" for frame, each in series.items() if each.is_static and frame not in chained]
    return Recording("ROS bag", [episode], notes + assumptions(reading, states_unit=True), ignored=ignored)
