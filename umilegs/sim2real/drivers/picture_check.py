"""Whether a camera's pictures show the world, judged from a thumbnail of each."""

import math
from collections import deque

import numpy as np

from umilegs.trajectories.episode import Image

THUMBNAIL_PIXELS = 48  # Picked, not averaged, so that each keeps its noise
BLACK_LEVEL = 24  # Video's black is 16, and a covered sensor adds noise
VIVID_LEVELS = 100  # Between a colour's strongest and weakest channels
BLANK_SHARE = 0.9  # Of the picture. The rest may be a capture card's message or logo
REMEMBERED = 8  # A stuck driver may cycle through its buffers
PATIENCE_S = 0.5  # A hand may pass over the lens, and a capture card may repeat a frame
BLACK = "gives a black picture. Check its lens cap, and that the capture card has a signal"
BLANK = "gives one flat colour, as a capture card does with no signal"
FROZEN = "gives a frozen picture. Check that it is on, and that the capture card has a signal"


class PictureCheck:
    def __init__(self, has_noise: bool) -> None:
        self.has_noise = has_noise
        self.problem: str | None = None
        """It follows "the camera"."""
        self._seen: deque[bytes] = deque(maxlen=REMEMBERED)
        self._good_s = -math.inf

    def note(self, image: Image, arrival_s: float) -> None:
        step = max(min(image.shape[:2]) // THUMBNAIL_PIXELS, 1)
        if (fault := self._fault(image[::step, ::step].reshape(-1, 3))) is None:
            self._good_s = arrival_s
        self.problem = fault if arrival_s - self._good_s > PATIENCE_S else None

    def _fault(self, colours: Image) -> str | None:
        red, green, blue = colours.T
        if (np.maximum(np.maximum(red, green), blue) < BLACK_LEVEL).mean() > BLANK_SHARE:
            return BLACK
        if not self.has_noise:
            return None
        usual = np.sort(colours.T, kind="stable")[:, len(colours) // 2]
        if np.ptp(usual) > VIVID_LEVELS and ((red == usual[0]) & (green == usual[1]) & (blue == usual[2])).mean() > BLANK_SHARE:
            return BLANK
        if (content := colours.tobytes()) in self._seen:
            return FROZEN
        self._seen.append(content)
        return None
