"""The steps by which UMI makes a policy's pictures from a GoPro's frames (its 07_generate_replay_buffer.py)."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats, Image, Images
from umilegs.trajectories.formats.unpickle import load_pickle
from umilegs.trajectories.images import MASKS, MIRROR_OUTLINE, UMI_PIXELS, Video, as_umi_sees, centre_square, filled
from umilegs.trajectories.recording import Recording, floats

TAG_FILE = "tag_detection.pkl"
TAG_MARGIN, BORDER_SAMPLES = 1.4, 16  # UMI's
DEFAULT_STEPS_NOTE = (
    f"Pictures are made as UMI makes them: {UMI_PIXELS} pixels, the gripper masked, and tags painted over where {TAG_FILE} "
    "gives them. `umilegs data convert` has options for each step."
)


@dataclass(frozen=True)
class PictureSteps:
    """None leaves a plan's pictures as UMI makes them, and any others as they are."""

    pixels: int | None = None
    mask: str | None = None
    """A key of images.MASKS."""
    inpaint_tags: bool | None = None
    swap_mirrors: bool = False


def without_tags(image: Image, outlines: list[Floats]) -> Image:
    """Each tag is filled with the median colour just around it."""
    picture = PIL.Image.fromarray(image)
    for corners in outlines:
        grown = corners.mean(0) + TAG_MARGIN * (corners - corners.mean(0))
        along = np.linspace(0, 4, BORDER_SAMPLES)
        x, y = (np.interp(along, range(5), np.r_[axis, axis[0]]).astype(int) for axis in grown.T)
        colour = np.median(image[y.clip(0, picture.height - 1), x.clip(0, picture.width - 1)], axis=0)
        PIL.ImageDraw.Draw(picture).polygon(grown.ravel().tolist(), tuple(colour.astype(int).tolist()))
    return np.asarray(picture)


def with_mirrors_swapped(image: Image) -> Image:
    """Each mirror then shows what a camera in its place would see."""
    return np.where(filled(np.ones_like(image), [MIRROR_OUTLINE]), image, image[:, ::-1])


@functools.lru_cache(2)
def detections_in(path: Path) -> Any:
    return load_pickle(path)


@dataclass(frozen=True)
class PlanPictures:
    video: Video
    steps: PictureSteps = PictureSteps()

    @property
    def tag_path(self) -> Path:
        return self.video.path.with_name(TAG_FILE)

    @functools.cached_property
    def paints_tags(self) -> bool:
        return self.steps.inpaint_tags is not False and self.tag_path.is_file()

    def _tags(self, frame: int) -> list[Floats]:
        try:
            tags = detections_in(self.tag_path)[frame]["tag_dict"].values()
            return [np.nan_to_num(floats(tag["corners"]).reshape(4, 2)).clip(-1e5, 1e5) for tag in tags]
        except LookupError, TypeError, ValueError, AttributeError:
            raise UserError(
                f"{self.tag_path} has no tags for frame {frame}. Detect them again, or pass --no-inpaint-tags."
            ) from None

    def __call__(self, frame: int) -> Image:
        image = without_tags(self.video(frame), self._tags(frame)) if self.paints_tags else self.video(frame)
        image = as_umi_sees(image, self.steps.pixels or UMI_PIXELS, self.steps.mask or "gripper")
        return with_mirrors_swapped(image) if self.steps.swap_mirrors else image


def stepped(images: Images, steps: PictureSteps) -> Images:
    if not images.is_colour:
        return images
    if isinstance(plan := images.decode, PlanPictures):
        if steps.inpaint_tags and not plan.tag_path.is_file():
            raise UserError(f"there is no {plan.tag_path} to find the tags by. Run UMI's 04_detect_aruco.py, or leave them in.")
        return replace(images, decode=replace(plan, steps=steps))
    if steps.inpaint_tags:
        raise UserError("tags can be painted over only in a UMI plan's own videos. Leave out --inpaint-tags.")

    def decode(row: int) -> Image:
        image = images.decode(row)
        image = filled(centre_square(image, steps.pixels) if steps.pixels else image, MASKS[steps.mask or "none"])
        return with_mirrors_swapped(image) if steps.swap_mirrors else image

    return replace(images, decode=decode)


def with_picture_steps(recording: Recording, steps: PictureSteps) -> Recording:
    if steps == PictureSteps():
        return recording
    if not any(episode.images for episode in recording.episodes):
        raise UserError("there are no pictures to resize, mask or paint over. Leave those options out.")
    episodes = [episode.with_each_stream(functools.partial(stepped, steps=steps)) for episode in recording.episodes]
    notes = [note for note in recording.notes if note != DEFAULT_STEPS_NOTE]
    notes += [f"No format records the mask, so pass --mask {steps.mask} to `umilegs policy train` too."] if steps.mask else []
    notes += ["`umilegs policy serve` does not swap mirrors, so serve a policy learned from these with UMI."] * steps.swap_mirrors
    return replace(recording, episodes=episodes, notes=notes)
