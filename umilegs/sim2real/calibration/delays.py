"""How late joints, the gripper and the camera are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter
from scipy.signal import butter, savgol_filter, sosfiltfilt
from scipy.spatial.transform import Rotation

from umilegs.errors import UserError
from umilegs.trajectories.episode import Floats, rotation, with_continuous_sign

LONGEST_MOTOR_S, LONGEST_SENSOR_S = 0.08, 0.45
SMOOTH_HZ, LEAST_EXPLAINED = 5.0, 0.5


@dataclass
class Fit:
    delay_ms: float
    residual: float
    """Root mean square of what the fit leaves, in `unit`."""
    unit: str


def best_delay(residual_at: Callable[[float], float], longest_s: float, unit: str) -> Fit:
    """The middle of the lowest stretch, since samples cannot tell delays within one step apart."""
    coarse_s = np.arange(0, longest_s, longest_s / 80)
    near_s = coarse_s[np.argmin([residual_at(delay_s) for delay_s in coarse_s])]
    fine_s = np.unique((near_s + np.linspace(-2.5, 2.5, 41) * coarse_s[1]).clip(0))
    residuals = np.array([residual_at(delay_s) for delay_s in fine_s])
    delay_s = fine_s[residuals <= residuals.min() * (1 + 1e-9)].mean()
    return Fit(round(1000 * float(delay_s), 1), float(f"{residuals.min():.3g}"), unit)


def unexplained(values: Floats, *causes: Floats) -> float:
    """What least squares on the causes and a constant leaves."""
    terms = np.column_stack([*causes, np.ones(len(values))])
    return float(np.sqrt(np.mean((values - terms @ np.linalg.lstsq(terms, values)[0]) ** 2)))


def require_explained(fit: Fit, values: Floats, problem: str) -> Fit:
    if not fit.residual < LEAST_EXPLAINED * np.std(values, axis=0).mean():
        raise UserError(problem)
    return fit


def held(command_times_s: Floats, commands: Floats, times_s: Floats) -> Floats:
    return commands[(np.searchsorted(command_times_s, times_s - 1e-7, "right") - 1).clip(0)]


def smoothed(times_s: Floats, values: Floats) -> CubicSpline:
    """Interpolating raw noise would pull a delay toward the middle between two samples."""
    even_s = np.linspace(times_s[0], times_s[-1], len(times_s))
    low_pass = butter(3, SMOOTH_HZ, fs=1 / (even_s[1] - even_s[0]), output="sos")
    return CubicSpline(even_s, sosfiltfilt(low_pass, CubicSpline(times_s, values)(even_s), axis=0), extrapolate=False)


def smooth_turning(times_s: Floats, quats: Floats) -> Callable[[Floats], Rotation]:
    spline = smoothed(times_s, with_continuous_sign(quats))
    return lambda at_s: rotation(spline(at_s.clip(times_s[0], times_s[-1])))


def joint_delay(command_times_s: Floats, commands: Floats, times_s: Floats, torque: Floats) -> Fit:
    """A motor's torque steps at the instant that a new target reaches it, whatever its load."""
    steps = np.diff(torque)
    fit = best_delay(lambda s: unexplained(steps, np.diff(held(command_times_s, commands, times_s - s))), LONGEST_MOTOR_S, "N m")
    if not fit.residual < steps.std() * np.sqrt(1 - 25 / len(steps)):  # Five times what chance explains
        raise UserError("its torque does not follow its targets")
    return fit


def free_joint_delay(times_s: Floats, commands: Floats, joint_pos: Floats, kp: float, kd: float) -> Fit:
    """With no torques, for a leg in the air: the motor's torque must go into inertia, dry friction and gravity."""
    step_s = float(np.median(np.diff(times_s)))
    window = max(round(0.04 / step_s) | 1, 5)
    pos, vel, accel = (savgol_filter(joint_pos, window, 3, deriv=order, delta=step_s) for order in range(3))
    commands = savgol_filter(commands, window, 3)

    def residual_at(delay_s: float) -> float:
        # A sampled target is held for a step, so on average it is half a step older than it looks.
        error = np.interp(times_s - delay_s - step_s / 2, times_s, commands) - pos - kd / kp * vel
        return 1000 * unexplained(error, accel, np.tanh(vel / 0.1), pos)

    return require_explained(best_delay(residual_at, LONGEST_MOTOR_S, "mrad"), 1000 * pos, "it does not follow its targets")


def gripper_delay(command_times_s: Floats, commands_m: Floats, times_s: Floats, widths_m: Floats) -> Fit:
    fit = best_delay(
        lambda s: 1000 * unexplained(widths_m, held(command_times_s, commands_m, times_s - s)), LONGEST_SENSOR_S, "mm"
    )
    return require_explained(fit, 1000 * widths_m, "the gripper does not follow its targets")


def picture_motion(pictures: Floats) -> Floats:
    """How far each grey picture has slid and turned from the one before, by least squares on its gradients."""
    # Contrast is evened out, or one strong edge, such as the gripper's own, would outweigh the scene.
    detail = pictures - gaussian_filter(pictures, (0, 3, 3))
    blurred = gaussian_filter(detail / np.sqrt(gaussian_filter(detail**2, (0, 3, 3)) + 4), (0, 2, 2))
    down, across = np.gradient((blurred[1:] + blurred[:-1]) / 2, axis=(1, 2))
    rows, columns = np.mgrid[-1 : 1 : pictures.shape[1] * 1j, -1 : 1 : pictures.shape[2] * 1j]
    terms = np.stack([down, across, down * columns - across * rows], -1).reshape(len(down), -1, 3)
    return np.array(
        [np.linalg.lstsq(own, change.ravel())[0] for own, change in zip(terms, np.diff(blurred, axis=0), strict=True)]
    )


def camera_latency(arrivals_s: Floats, pictures: Floats, times_s: Floats, tool_poses: Floats) -> Fit:
    motion = picture_motion(pictures)
    turn_at = smooth_turning(times_s, tool_poses[:, 3:])
    pos_at = smoothed(times_s, tool_poses[:, :3])

    def residual_at(latency_s: float) -> float:
        turns = turn_at(arrivals_s - latency_s)
        shifts = np.diff(pos_at(arrivals_s - latency_s), axis=0)
        return unexplained(motion, (turns[:-1].inv() * turns[1:]).as_rotvec(), turns[:-1].inv().apply(shifts))

    problem = "the pictures do not move with the wrist. Point the camera at something still, well lit and patterned"
    return require_explained(best_delay(residual_at, LONGEST_SENSOR_S, "pixels"), motion, problem)
