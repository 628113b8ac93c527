"""A target that cannot be met is followed more slowly and with wider margins, since chasing it is what fells a robot.

The constants are rounded from `benchmarks/tune_priors.py`.
"""

import torch
from torch import Tensor

from umilegs.envs.maths.algebra import blend, length
from umilegs.envs.maths.record import Record, shaped
from umilegs.wbc.reflexes import share

# A swing outruns the arm for a moment, so only a miss that lasts counts. A target that had to be moved counts at once.
GIVEN_UP_M, LASTING_MISS_M, SPAN_M = 0.07, 0.056, 0.06
MISS_SMOOTHING, RISING, CALMING = 0.049, 0.3, 0.012  # Per tick

# At full caution:
PACE_SHARES = torch.tensor([0.56, 0.61, 0.9])
ARM_SPEED_SHARE, ERROR_SHARE = 0.56, 0.6  # The network is shown less of the error, and so leans after it less
MARGINS_M = torch.tensor([0.055, 0.11])  # From the ground, and ahead of the arm's foot
LESS_TURNED = 0.32  # Added to the cosine of the most that the tool is turned away


class Caution(Record):
    level: Tensor = shaped()
    miss_m: Tensor = shaped()

    def scale(self, share_when_full: Tensor | float) -> Tensor:
        return 1 + self.level * (share_when_full - 1)

    def after(self, given_up_m: Tensor, unreached: Tensor) -> Caution:
        miss_m = blend(self.miss_m, length(unreached), MISS_SMOOTHING)
        wanted = torch.maximum(share(given_up_m, GIVEN_UP_M, SPAN_M), share(miss_m, LASTING_MISS_M, SPAN_M))
        return Caution(torch.maximum(self.level - CALMING, blend(self.level, wanted, RISING)), miss_m)
