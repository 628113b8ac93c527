"""Open and run an exported controller. This is all that the robot needs, so it imports neither torch nor MuJoCo."""

import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray

from umilegs.configs.robot import RobotFiles
from umilegs.configs.settings import TaskSettings
from umilegs.errors import UserError
from umilegs.files import read_limited

CONTROLLER_FORMAT = 4
READABLE_FORMATS = ("3", "4")  # The third neither takes a force limit nor estimates the force
FORMAT_3_COVARIANCE = slice(79, 88)  # Of its memory
BUNDLED = Path(__file__).with_name("bundled.onnx")
MOST_BYTES = 256 * 2**20
FORCE_OUTPUTS = ["tool_force_w", "given_way_w"]  # These need the arm prior's model
OUTPUTS = ["joint_targets", "base_pose_w", "tool_pose_w", "base_from_feet_w", *FORCE_OUTPUTS, "next_memory"]
REFERENCE_TOLERANCE = 2e-3
IMPORTED = "imported"
DEFAULT_FORCE_LIMIT_N, MIN_FORCE_LIMIT_N, UNLIMITED_N = 30.0, 5.0, 1e4
CLAIMED_SHARE = 0.8  # Of the hardest that training offered, which is rare and not always mastered
CLAIMED_STEP_SHARE = 0.55  # A blind robot that must cross nearly every time manages less of a step
WALKING_M_S, BRISK_M_S = 0.95, 1.4

Targets = Callable[[NDArray[np.float64]], tuple[ArrayLike, ArrayLike]]


class Stance(NamedTuple):
    """Where the body keeps itself, as a change from the usual: straight behind the tool, at easy reach."""

    aslant_rad: float = 0.0
    """The body's heading less the tool's, so a positive one stands on the tool's right."""
    back_m: float = 0.0
    crouch_m: float = 0.0


USUAL_STANCE = Stance()
LEAST_STANCE = Stance(-1.25, -0.08, 0)
MOST_STANCE = Stance(1.25, 0.15, 0.04)


def require_stance(stance: Stance) -> None:
    if not all(least <= value <= most for least, value, most in zip(LEAST_STANCE, stance, MOST_STANCE, strict=True)):
        raise UserError(
            f"the stance {tuple(stance)} is out of range. Keep it from {tuple(LEAST_STANCE)} to {tuple(MOST_STANCE)}."
        )


class Provenance(msgspec.Struct):
    """How a controller was trained."""

    settings: dict[str, Any]
    samples: int
    seconds: float
    device: str
    recordings: list[str]
    """Fingerprints of every recorded episode that it has seen."""
    outlines: list[str] = []
    """Of the same episodes, to know them again once they are shifted or turned."""


class Claims(NamedTuple):
    """What a controller was trained to do, and so what `check` holds it to. Zero means not at all."""

    step_m: float
    slope_deg: float
    pull_n: float
    load_kg: float
    pace_m_s: float
    as_built: bool


class Description(msgspec.Struct):
    robot: RobotFiles
    joint_names: list[str]
    kp: list[float]
    kd: list[float]
    default_pose: list[float]
    lower: list[float]
    upper: list[float]
    torque_limit: list[float]
    arm_slew_rad_s: list[float]
    rate_hz: float
    preview_s: list[float]
    reference_inputs: dict[str, Any]
    reference_outputs: dict[str, Any]
    training: Provenance

    @property
    def task(self) -> TaskSettings:
        """What it was trained in."""
        return msgspec.convert(self.training.settings.get("task", {}), TaskSettings)

    @property
    def claims(self) -> Claims:
        settings, task = self.training.settings, self.task
        on_terrain = task.terrain_share > 0
        return Claims(
            step_m=on_terrain * CLAIMED_STEP_SHARE * task.step_m,
            slope_deg=on_terrain * CLAIMED_SHARE * task.slope_deg,
            pull_n=CLAIMED_SHARE * task.drag_n,
            load_kg=0.0 if IMPORTED in settings else CLAIMED_SHARE * max(task.payload_kg, task.load_kg),
            pace_m_s=BRISK_M_S if settings.get("motions", {}).get("demanding_share") else WALKING_M_S,
            as_built=task.as_built_share > 0,
        )


class Controller:
    """Call `reset` with the robot standing still, then `step` at `rate_hz`. Quaternions are wxyz; the world is z-up.

    After a step, `base_pose_w` and `tool_pose_w` hold the estimated poses as 4x4 matrices. `base_from_feet_w` is where the legs
    put the base, from the floor at the middle of the feet. `tool_force_w` is the world's force on the tool, so a held load
    points down. Rather than exert more than `force_limit_n`, the controller moves its target by `given_way_w`.
    A controller of format 3, or one without the arm prior, does neither, and its `tool_force_w` is NaN.
    """

    def __init__(self, session: onnxruntime.InferenceSession, description: Description, path: Path) -> None:
        self.path, self.description, self._session = path, description, session
        self.joint_names, self.rate_hz = description.joint_names, description.rate_hz
        self.kp, self.kd, self.default_pose = (np.array(x) for x in (description.kp, description.kd, description.default_pose))
        self.lying_pose = np.array([description.robot.config.lying_pose[name] for name in self.joint_names])
        self.is_imported = IMPORTED in description.training.settings
        self._preview_s = np.array(description.preview_s)
        self._shapes = {argument.name: tuple(argument.shape) for argument in session.get_inputs()}
        self._outputs = [output.name for output in session.get_outputs()]
        self._is_format_3 = self.metadata("umilegs.format") == "3"
        self.feels_force = FORCE_OUTPUTS[0] in self._outputs
        self.force_limit_n = DEFAULT_FORCE_LIMIT_N
        self.reset()

    def reset(self) -> None:
        self._memory = np.zeros(self._shapes["memory"], np.float32)
        self._last_time: float | None = None
        self.base_pose_w, self.tool_pose_w = np.full((2, 4, 4), np.nan)
        self.base_from_feet_w, self.tool_force_w = np.full((2, 3), np.nan)
        self.given_way_w = np.zeros(3)

    def step(
        self,
        *,
        time: float,
        joint_pos: ArrayLike,
        joint_vel: ArrayLike,
        gyro: ArrayLike,
        accel: ArrayLike,
        imu_quat: ArrayLike,
        foot_force: ArrayLike,
        base_pos: ArrayLike,
        base_quat: ArrayLike,
        pose_time: float,
        targets: Targets,
        stance: Stance = USUAL_STANCE,
    ) -> NDArray[np.float64]:
        """Joint position targets, in the order of `joint_names`. A bad reading raises ValueError and changes nothing."""
        if self._last_time is not None and not time > self._last_time:
            raise UserError(f"time went from {self._last_time} to {time}. It must increase; call reset() to start again.")
        target_pos, target_quat = targets(time + self._preview_s)
        readings = {
            "elapsed_s": 1 / self.rate_hz if self._last_time is None else time - self._last_time,
            "joint_pos": joint_pos,
            "joint_vel": joint_vel,
            "gyro": gyro,
            "accel": accel,
            "imu_quat": imu_quat,
            "foot_force": foot_force,
            "base_pos": base_pos,
            "base_quat": base_quat,
            "pose_age_s": time - pose_time,
            "target_pos": target_pos,
            "target_quat": target_quat,
            "stance": stance,
            "force_limit_n": min(self.force_limit_n, UNLIMITED_N),
        }
        require_stance(stance)
        if not self.force_limit_n >= MIN_FORCE_LIMIT_N:
            raise UserError(f"force_limit_n is {self.force_limit_n}. The tool cannot feel less than {MIN_FORCE_LIMIT_N:g} N.")
        inputs = {name: np.asarray(value, np.float32) for name, value in readings.items() if name in self._shapes}
        self._validate(inputs)
        joint_targets, *estimates, memory = self._session.run(self._outputs, inputs | {"memory": self._memory})
        if not np.isfinite(memory).all():
            raise UserError("the readings are too large to be real. Check their units: metres, radians and seconds.")
        self.base_pose_w, self.tool_pose_w, self.base_from_feet_w, *felt = (estimate.astype(float) for estimate in estimates)
        if felt:
            self.tool_force_w, self.given_way_w = felt
        if self._is_format_3:  # Its graph lets rounding errors skew the estimator's covariance, until it diverges
            covariance = memory[FORMAT_3_COVARIANCE].reshape(3, 3)
            covariance[:] = (covariance + covariance.T) / 2
        self._memory, self._last_time = memory, time
        return joint_targets.astype(float)

    def survey(self, **body_readings: ArrayLike) -> None:
        """Sets the three poses from the joints and the IMU alone, with the base at the origin. It resets the controller."""
        self.reset()
        anywhere = np.zeros((len(self._preview_s), 3)), np.eye(4)[[0] * len(self._preview_s)]
        at_origin = {"base_pos": np.zeros(3), "base_quat": body_readings["imu_quat"]}
        self.step(time=0, pose_time=0, targets=lambda _: anywhere, stance=USUAL_STANCE, **at_origin, **body_readings)

    def _validate(self, inputs: dict[str, NDArray[np.float32]]) -> None:
        for name, value in inputs.items():
            if value.shape != self._shapes[name]:
                raise UserError(f"{name} has shape {value.shape}. Pass shape {self._shapes[name]}.")
            numbers = value.ravel().tolist()  # For so few, plain Python is quicker than NumPy
            if not math.isfinite(sum(numbers)):
                raise UserError(f"{name} is not finite. Check where it comes from.")
            if name.endswith("quat") and any(abs(math.hypot(*numbers[i : i + 4]) - 1) > 0.05 for i in range(0, len(numbers), 4)):
                raise UserError(f"{name} is not of unit length. Pass a normalised wxyz quaternion.")
        if inputs["pose_age_s"] < -0.1:
            raise UserError("pose_time is in the future. Give it on the same clock as time.")

    def metadata(self, key: str) -> str:
        return str(self._session.get_modelmeta().custom_metadata_map[key])


def load_controller(path: str | PathLike[str] | None = None) -> Controller:
    """The controller in an exported file, or the bundled one. It must reproduce the reference outputs stored with it."""
    path = BUNDLED if path is None else Path(path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    content = read_limited(path, MOST_BYTES)
    remedy = "Pass the controller.onnx that `umilegs train` wrote."
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors share no narrower base
        raise UserError(f"{path} is cut short, or is not an ONNX file. {remedy}") from None
    metadata = session.get_modelmeta().custom_metadata_map
    if "umilegs.format" not in metadata:
        raise UserError(f"{path} is an ONNX file, but not a umilegs controller. {remedy}")
    if (version := metadata["umilegs.format"]) not in READABLE_FORMATS:
        raise UserError(
            f"{path} has controller format {version}, and this umilegs reads {' and '.join(READABLE_FORMATS)}. "
            "Upgrade, or train it again."
        )
    try:
        description = msgspec.json.decode(metadata["umilegs.description"], type=Description)
        outputs = session.run(None, {name: np.array(value, np.float32) for name, value in description.reference_inputs.items()})
        expected = [description.reference_outputs[output.name] for output in session.get_outputs()]
        intact = all(np.allclose(a, b, REFERENCE_TOLERANCE, REFERENCE_TOLERANCE) for a, b in zip(outputs, expected, strict=True))
    except Exception:
        intact = False
    if not intact:
        raise UserError(f"{path} does not reproduce its reference outputs, so it is damaged. Copy it again from its run.")
    return Controller(session, description, path)


def named_controller(name: str | None) -> Controller:
    return load_controller(None if name == "bundled" else name)
