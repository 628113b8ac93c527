"""Which of a recording's arms and cameras the robot follows."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from umilegs.errors import UserError
from umilegs.trajectories.episode import Episode, Images
from umilegs.trajectories.recording import Recording

ON_THE_TOOL = re.compile("wrist|hand|gripper|main")
TACTILE = re.compile("tactile|touch|gelsight")
SIDE = re.compile(r"left|right|\d+")


def in_usual_order(arms: Iterable[str]) -> list[str]:
    """The right arm first, as in UMI, and a head or a camera that is tracked like an arm last."""
    return sorted(arms, key=lambda arm: ("head" in arm, "right" not in arm, arm))


def likeliest_camera(cameras: Iterable[str]) -> str | None:
    """The first that sounds as if it were on the tool."""
    return min(cameras, key=lambda name: (bool(TACTILE.search(name)), not ON_THE_TOOL.search(name)), default=None)


def own_camera(arm: str, cameras: list[str]) -> str | None:
    """robot1's is camera1_rgb, and gripper_left's is camera_left_main_rgb."""
    return likeliest_camera(name for name in cameras if set(SIDE.findall(arm)) & set(SIDE.findall(name)))


def camera_labels(streams: Iterable[Images], arm: str | None = None, camera: str | None = None) -> dict[str, Any]:
    """Episode's `images` and `other_images`. It follows `camera`, or else the arm's own, or else the likeliest."""
    others = {images.name: images for images in streams}
    cameras = [name for name, images in others.items() if images.is_colour]
    followed = camera if camera in cameras else (arm and own_camera(arm, cameras)) or likeliest_camera(cameras)
    return {"images": None if followed is None else others.pop(followed), "other_images": others}


def meant(given: str, names: list[str], option: str) -> str:
    """The name itself, or the only one that holds it."""
    matches = [given] if given in names else [name for name in names if given in name]
    if len(matches) != 1:
        remedy = f"Pass one of: {', '.join(names)}" if names else "It names none, so leave the option out"
        raise UserError(f"has {len(matches)} matches for {option} {given}. {remedy}")
    return matches[0]


def following_arm(episode: Episode, name: str) -> Episode:
    if name not in episode.other_arms:
        return episode
    arms = dict(episode.other_arms)
    new, before = arms.pop(name), episode.arm or "arm"
    arms[before] = replace(episode.poses_only(), width_m=episode.width_m, take_ends=episode.take_ends, arm=before)
    episode = replace(episode, tool_pos_w=new.tool_pos_w, tool_quat_w=new.tool_quat_w, width_m=new.width_m)
    return replace(episode, take_ends=new.take_ends, arm=name, other_arms=arms)


def following_camera(episode: Episode, name: str) -> Episode:
    others = episode.all_images
    return replace(episode, images=others.pop(name, None), other_images=others)


def arm_names(recording: Recording) -> list[str]:
    return list(dict.fromkeys(name for e in recording.episodes for name in (e.arm, *e.other_arms) if name))


def camera_names(recording: Recording) -> list[str]:
    return list(dict.fromkeys(name for e in recording.episodes for name, images in e.all_images.items() if images.is_colour))


def following(recording: Recording, arm: str | None, camera: str | None) -> Recording:
    """With the arm and camera that the user chose. Where there was a choice and they made none, a note says which is taken."""
    arms, cameras, episodes, notes = arm_names(recording), camera_names(recording), recording.episodes, list(recording.notes)
    if arm is not None:
        arm = meant(arm, arms, "--arm")
        if lacking := [number for number, e in enumerate(episodes) if arm != e.arm and arm not in e.other_arms]:
            raise UserError(f"{recording.name(lacking[0])} has no arm {arm}. Read it apart from the others")
        episodes = [following_arm(episode, arm) for episode in episodes]
    elif several := next((episode for episode in episodes if episode.other_arms), None):
        notes.append(f"Of the arms {', '.join(arms)}, the robot follows {several.arm}. Pass --arm for another.")
    chosen = meant(camera, cameras, "--camera") if camera is not None else arm and own_camera(arm, cameras)
    if chosen:
        episodes = [following_camera(episode, chosen) for episode in episodes]
    followed = next((e.images for e in episodes if any(images.is_colour for images in e.other_images.values())), None)
    if camera is None and followed:
        notes.append(f"Of the cameras {', '.join(cameras)}, a policy sees {followed.name}. Pass --camera for another.")
    return replace(recording, episodes=episodes, notes=notes)
