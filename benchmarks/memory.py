"""Time and peak memory of three training iterations, for a number of robots and of generated motions.

A third argument, `full`, takes that recipe, with its terrain and its wider networks.
"""

import resource
import sys
import time

from umilegs.cli.hardware import choose_device
from umilegs.configs.layers import overridden
from umilegs.configs.recipes import recipe_settings
from umilegs.envs.robot import Robot
from umilegs.wbc.trainer import Trainer

robots, motions = map(int, sys.argv[1:3])
recipe = recipe_settings("full" if sys.argv[3:] == ["full"] else "quick")
settings = overridden(recipe, {"ppo": {"robots": robots}, "motions": {"generated": motions}}, "the arguments")
trainer = Trainer(Robot(), settings, [], choose_device("cpu"))
for _ in range(3):
    started_s = time.perf_counter()
    trainer.iterate()
peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{robots} robots, {motions} motions: {time.perf_counter() - started_s:.2f} s an iteration, {peak_gb:.2f} GB")
