"""An iPhone's camera poses, as a tool's."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from umilegs.configs.reading import Reading
from umilegs.trajectories.axes import sampled_axes, tool_turn, with_tool, world_turn
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, Images, rotation
from umilegs.trajectories.recording import Recording

Y_UP_TO_WORLD = world_turn("y")  # -z, the first heading, becomes x
OPTICAL_IN_CAMERA = tool_turn("z-back")
FORMATS = ("ARKit log", "iPhUMI export", "Record3D", "Stick", "Stray Scanner")
LOWEST_M = 0.1


def quarter_turns_to_upright(optical: Episode) -> int:
    """About the camera's axis, to put the picture's y down, since a phone may be held any way round."""
    right_up, below_up = sampled_axes([optical])[:, 2, :2].mean(0)
    return round(np.arctan2(right_up, -below_up) / (np.pi / 2))


def with_pictures_turned(episode: Episode, quarter_turns: int) -> Episode:
    def turned(images: Images) -> Images:
        return replace(images, decode=lambda row: np.ascontiguousarray(np.rot90(images.decode(row), quarter_turns)))

    others = {name: turned(images) for name, images in episode.other_images.items()}
    return replace(episode, images=episode.images and turned(episode.images), other_images=others) if quarter_turns else episode


def as_tool(
    camera: Recording,
    optical_in_stored: Rotation,
    reading: Reading,
    *,
    has_gravity: bool = True,
    tilt_deg: float = 0,
    keeps_heights: bool = False,
) -> Recording:
    """`camera` holds one episode as the phone stored it: in a y-up world, or without gravity, relative to its first pose."""
    episode, notes = with_tool(camera.episodes[0], optical_in_stored), list(camera.notes)
    episode = episode.moved(Y_UP_TO_WORLD)
    roll = tool_turn(reading.tool_axes or "umi")
    if has_gravity and not reading.tool_axes:
        roll = Rotation.from_euler("z", np.pi / 2 * quarter_turns_to_upright(episode))
    if quarter_turns := round(roll.as_rotvec()[2] / (np.pi / 2)) * bool(roll.as_matrix()[2, 2] > 0.5):
        notes.append(f"The tool, and any pictures, are rolled by {90 * quarter_turns} deg from the phone's own axes.")
    if reading.camera_tilt is None:
        looks = f"{tilt_deg:g} deg down at" if tilt_deg else "along"
        notes.append(f"The camera is taken to look {looks} the fingers. Pass --camera-tilt if not.")
    tilt = Rotation.from_euler("x", tilt_deg if reading.camera_tilt is None else reading.camera_tilt, degrees=True)
    episode = with_pictures_turned(with_tool(episode, roll * tilt), quarter_turns)
    if not has_gravity:
        episode = episode.moved(rotation(LEVEL_TOOL_WXYZ) * rotation(episode.tool_quat_w[0]).inv())
        notes.append("Poses relative to the first frame hold no gravity, so the tool is taken to start level.")
    lift_m = LOWEST_M - min(arm.tool_pos_w[:, 2].min() for arm in (episode, *episode.other_arms.values()))
    if keeps_heights and lift_m <= 0:
        notes.append("A phone does not know where the surface is, so z = 0 is its session's origin.")
    else:
        episode = episode.moved(None, (0, 0, lift_m))
        notes.append(f"A phone does not know where the surface is, so z = 0 is put {LOWEST_M} m below the lowest point.")
    if not reading.tool_offset:
        notes.append("The phone's camera is taken as the tool. Pass --tool-offset to move it to the fingertips.")
    return replace(camera, episodes=[episode], notes=notes)
