"""One line on how the robot is."""

import numpy as np

from umilegs.sim2real.runtime.loop import Loop
from umilegs.sim2real.runtime.states import CONTROLLED


def status_line(loop: Loop) -> str:
    pilot = loop.pilot
    legs, pose_age_s = pilot.body.legs[-1], pilot.locator.age_s(pilot.now_s)
    parts = [str(pilot.state)]
    if pilot.rehearsal.has_legs:
        parts += [f"battery {legs['battery_percent']:.0f}%", f"motors {legs['temperature_c'].max():.0f} C"]
    parts.append(f"pose {1000 * pose_age_s:.0f} ms old" if pose_age_s < 10 else "no pose")
    parts.append(f"late {1000 * max(loop.recently_late_s.copy()):.1f} ms")
    if pilot.state in CONTROLLED:
        parts += [f"force {np.linalg.norm(pilot.tracker.tool_force_w):.0f} N", f"error {100 * pilot.tracker.miss_m:.1f} cm"]
    return " | ".join(parts)
