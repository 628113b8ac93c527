"""Every setting of a training run. The defaults are the `quick` recipe."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=2**20)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
DelayMs = Annotated[float, Meta(ge=0, le=40)]
Height = Annotated[float, Meta(ge=0, le=1)]
Layers = Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(min_length=1)]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class MotionSettings(Section):
    """What is practised."""

    generated: Annotated[int, Meta(ge=1, le=20_000)] = 2048
    """Generated motions, 14 s each."""
    recorded_share: Share = 0.5
    """Share of episodes drawn from --data. The rest keep the controller general."""
    surface_height_m: tuple[Height, Height] = (0.0, 0.3)
    """Lowest and highest surface that recordings are played on."""
    hard_share: Share = 0.5
    """Share of episodes drawn by how badly each stretch of motion is tracked, instead of evenly."""


class TaskSettings(Section):
    """What the robot is put through, at full roughness."""

    episode_s: Positive = 10.0
    """Longest episode."""
    motor_delay_ms: tuple[DelayMs, DelayMs] = (8.0, 24.0)
    """Least and most delay from a command to the motors."""
    gain_error: Annotated[float, Meta(ge=0, lt=1)] = 0.18
    """Largest relative error of each motor's stiffness and damping."""
    floor_friction: tuple[Positive, Positive] = (0.45, 1.25)
    """Least and most."""
    push_m_s: NonNegative = 0.9
    """Largest kick to the base, along each horizontal axis."""
    payload_kg: NonNegative = 0.7
    """Heaviest load in the gripper."""
    tool_force_n: NonNegative = 15.0
    """Largest force on the tool, along each axis."""
    phone_share: Share = 0.4
    """Share of episodes localised 100 to 160 ms late, with outliers and dropouts."""
    short_preview_share: Share = 0.4
    """Share of episodes whose targets are known as little as 0.15 s ahead, and get revised."""
    roughness_samples: NonNegative = 60e6
    """Samples over which pushes, loads, phones and short previews grow to these figures."""


class RewardSettings(Section):
    """Tracking, times exp(-costs). Each number weighs the term of that name in envs/rewards.py."""

    shape: Literal["multiscale", "paper"] = "multiscale"
    """`paper` is UMI on Legs' reward and curriculum, and ignores the weights."""
    heat: NonNegative = 4e-4
    command_rate: NonNegative = 0.3
    near_collision: NonNegative = 0.6
    near_joint_limit: NonNegative = 3.0
    foot_slip: NonNegative = 0.2
    feet_under_hips: NonNegative = 1.5
    tilt: NonNegative = 1.0
    crouch: NonNegative = 15.0
    out_of_place: NonNegative = 2.5
    trotting: NonNegative = 0.12
    """Cost of having the trot switched on."""
    fall: NonNegative = 20.0
    """Ticks of perfect tracking that a fall costs, beyond the rest of its episode."""
    guidance_samples: Positive = 300e6
    """Samples after which the costs that only guide (tilt, crouch, out of place) have halved."""


class ControllerSettings(Section):
    """What the controller is made of."""

    hidden: Layers = (128, 128)
    """The actor's layer widths."""
    features: Literal["ours", "no-preview", "body-frame", "paper"] = "ours"
    """`no-preview` sees only the present target. `body-frame` sees targets from the base instead of from the tool."""
    estimator: bool = True
    """Bring the localiser's late pose up to now."""
    arm_prior: bool = True
    """Add the network's output to inverse kinematics and dynamics, instead of to the default pose."""
    gait_prior: bool = True
    """Add it to a trot that carries the base to the coming targets."""
    activation: Literal["swish", "elu", "relu"] = "swish"
    trot_hz: Positive = 2.6
    action_smoothing: Annotated[float, Meta(ge=0, lt=1)] = 0.4
    """Share of the last action that each new one keeps."""


class PpoSettings(Section):
    """How it learns."""

    robots: Count = 1024
    rollout_ticks: Annotated[int, Meta(ge=3, le=1024)] = 24
    epochs: Count = 2
    minibatches: Count = 8
    critic_hidden: Layers = (128, 128)
    discount: Annotated[float, Meta(gt=0, lt=1)] = 0.97
    gae_lambda: Share = 0.9
    initial_std: Positive = 0.35
    entropy: NonNegative = 0.002
    smoothness: NonNegative = 0.1
    """Weight of a loss on the second difference of the actor's output along each rollout."""
    target_kl: Positive = 0.02
    learning_rate: Positive = 2e-3
    """The most that adapting to the KL divergence may reach."""
    learning_rate_samples: Positive = 20e6
    """Samples after which that cap has halved."""
    averaging_iterations: Count = 20
    """The exported actor averages the weights of about this many iterations."""


class Settings(Section):
    minutes: Positive = 10.0
    """Stop after this much training."""
    iterations: Annotated[int, Meta(ge=1)] | None = None
    """Stop after this many iterations, if that comes first."""
    seed: Seed = 0
    backend: Literal["compiled", "mujoco"] = "compiled"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    checkpoint_seconds: Positive = 30.0
    motions: MotionSettings = MotionSettings()
    task: TaskSettings = TaskSettings()
    reward: RewardSettings = RewardSettings()
    controller: ControllerSettings = ControllerSettings()
    ppo: PpoSettings = PpoSettings()
