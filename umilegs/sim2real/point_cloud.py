"""A point cloud, as upright boxes."""

import io
import warnings
from pathlib import Path

import numpy as np

from umilegs.errors import UserError
from umilegs.files import read_limited
from umilegs.trajectories.episode import Floats

MOST_BYTES, MOST_SPAN_M = 2**30, 200
VOXEL_M, FLOOR_M, CEILING_M = 0.03, 0.03, 1.5


def read_points(path: Path) -> Floats:
    """From PLY, a NumPy array, or text with x, y and z first on each line. Points that a depth camera missed are dropped."""
    content = io.BytesIO(read_limited(path, MOST_BYTES))
    try:
        if path.suffix.lower() == ".ply":
            from trimesh.exchange.ply import load_ply

            points = load_ply(content, fix_texture=False, skip_materials=True)["vertices"]
        elif path.suffix.lower() == ".npy":
            points = np.load(content, allow_pickle=False)
        else:
            with warnings.catch_warnings(action="error"):
                points = np.loadtxt(
                    content, delimiter="," if path.suffix.lower() == ".csv" else None, ndmin=2, encoding="utf-8-sig"
                )
        points = np.asarray(points[:, [0, 1, 2]], float)
    except TypeError, ValueError, LookupError, EOFError, MemoryError, UserWarning:
        raise UserError(
            f"{path} is cut short, or is no scene. Pass boxes as .toml or .json, or points as .ply, .npy or .xyz."
        ) from None
    points = points[np.isfinite(points).all(1)]
    if not len(points) or np.ptp(points, axis=0).max() > MOST_SPAN_M:
        raise UserError(f"{path} has no points, or spans over {MOST_SPAN_M} m. Save it in metres, with z up from the floor.")
    return points


def columns_of(points: Floats) -> Floats:
    """Each upright run of occupied voxels between floor and ceiling, as its centre and height. Shape (runs, 4)."""
    voxels = np.unique(np.floor(points[(points[:, 2] > FLOOR_M) & (points[:, 2] < CEILING_M)] / VOXEL_M).astype(int), axis=0)
    starts = np.flatnonzero((np.diff(voxels, axis=0, prepend=voxels[:1]) != (0, 0, 1)).any(1))
    counts = np.diff(starts, append=len(voxels))
    return VOXEL_M * np.c_[voxels[starts, :2] + 0.5, voxels[starts, 2] + counts / 2, counts]
