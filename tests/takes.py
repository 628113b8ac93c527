"""Made-up recordings."""

import io
import shlex
from dataclasses import replace

import numpy as np
import PIL.Image
from scipy.spatial.transform import Rotation

from umilegs.cli.options import Parser, add_reading
from umilegs.cli.recordings import reading_of
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, Episode, Images, minimum_jerk, rotation, wxyz
from umilegs.trajectories.findings import findings_in
from umilegs.trajectories.images import write_film

HEADER = ["time", "x", "y", "z", "qx", "qy", "qz", "qw"]
Y_UP = Rotation.from_euler("x", -90, degrees=True) * Rotation.from_euler("z", 90, degrees=True)
WIDTHS_M = np.linspace(0.08, 0.02, 101)  # These two have a row for each frame of `reach`
PICTURES = np.random.default_rng(0).integers(0, 256, (101, 16, 24, 3), np.uint8)


def through(start, *moves, rate_hz=50):
    """Smooth moves from (x, y, z, roll, pitch, yaw) to each (seconds, x, y, z, roll, pitch, yaw)."""
    rows = [np.array(start, float)]
    for seconds, *goal in moves:
        rows += list(rows[-1] + minimum_jerk(np.linspace(0, 1, round(seconds * rate_hz) + 1)[1:, None]) * (goal - rows[-1]))
    rows = np.array(rows)
    turn = Rotation.from_euler("xyz", rows[:, 3:]) * rotation(LEVEL_TOOL_WXYZ)
    return Episode(np.arange(len(rows)) / rate_hz, rows[:, :3], wxyz(turn))


def reach():
    return through((0.1, -0.2, 0.3, 0, 0.3, 0), (1, 0.3, 0.1, 0.2, 0.2, 0.8, 0.4), (1, 0.1, 0.2, 0.4, 0, 0.1, 0.1))


def reading_from(options):
    """As they are typed on the command line."""
    add_reading(parser := Parser())
    return reading_of(parser.parse_args(shlex.split(options)))


def with_pictures(episode):
    return replace(episode, images=Images(PICTURES.__getitem__, np.arange(len(episode.times_s))))


def table_of(episode):
    """The columns of HEADER."""
    return np.c_[episode.times_s, episode.tool_pos_w, episode.tool_quat_w[:, [1, 2, 3, 0]]]


def as_text(rows, header=HEADER, delimiter=","):
    lines = [delimiter.join(cell if isinstance(cell, str) else f"{cell:.9f}" for cell in row) for row in rows]
    return "\n".join([delimiter.join(header), *lines] if header else lines) + "\n"


def png(pixels):
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return content.getvalue()


def write_video(path, frames):
    """Each frame shows its own number, which `number_in` reads."""
    write_film(path, (np.full((32, 48, 3), 8 * (number % 32), np.uint8) for number in range(frames)), 50)


def number_in(picture):
    return round(picture.mean() / 8)


def warnings_in(recording):
    return [finding.kind for finding in findings_in(recording) if finding.severity != "note"]


def assert_same_poses(episode, expected, tolerance=1e-6):
    np.testing.assert_allclose(episode.times_s, expected.times_s, atol=2e-5)
    np.testing.assert_allclose(episode.tool_pos_w, expected.tool_pos_w, atol=tolerance)
    assert (rotation(episode.tool_quat_w).inv() * rotation(expected.tool_quat_w)).magnitude().max() < 10 * tolerance
