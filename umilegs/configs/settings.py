"""Every setting of a training run. The defaults are the `quick` recipe."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e12)]
NonNegative = Annotated[float, Meta(ge=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=2**20)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
MOST_DELAY_MS = 40
DelayMs = Annotated[float, Meta(ge=0, le=MOST_DELAY_MS)]
Height = Annotated[float, Meta(ge=0, le=1)]
Backend = Literal["compiled", "mujoco", "physx"]
Layers = Annotated[tuple[Annotated[int, Meta(ge=1, le=4096)], ...], Meta(min_length=1)]


def about(text: str) -> Meta:
    return Meta(description=text)


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class MotionSettings(Section, frozen=True):
    """What is practised."""

    generated: Annotated[int, Meta(ge=1, le=20_000), about("Generated motions, 14 s each.")] = 2048
    demanding_share: Annotated[Share, about("Share of those that are long carries, pulls, high, brisk or out of reach.")] = 0.0
    recorded_share: Annotated[Share, about("Share of episodes drawn from --data. The rest keep the controller general.")] = 0.5
    surface_height_m: Annotated[tuple[Height, Height], about("Lowest and highest surface that recordings are played on.")] = (
        0.0,
        0.3,
    )
    hard_share: Annotated[
        Share, about("Share of episodes drawn by how badly each stretch of motion is tracked, instead of evenly.")
    ] = 0.5


class TaskSettings(Section, frozen=True):
    """What the robot is put through, at full roughness."""

    episode_s: Annotated[Positive, about("Longest episode.")] = 10.0
    motor_delay_ms: Annotated[tuple[DelayMs, DelayMs], about("Least and most delay from a command to the motors.")] = (8.0, 24.0)
    gain_error: Annotated[float, Meta(ge=0, lt=1), about("Largest relative error of each motor's stiffness and damping.")] = 0.18
    floor_friction: Annotated[tuple[Positive, Positive], about("Least and most.")] = (0.45, 1.25)
    uneven_share: Annotated[Share, about("Share of episodes on rolling ground, with bumps of up to 7 cm.")] = 0.0
    terrain_share: Annotated[Share, about("Share of the walks that cross stairs, kerbs, thresholds or ramps.")] = 0.0
    step_m: Annotated[float, Meta(ge=0, le=0.5), about("The highest of those steps.")] = 0.18
    slope_deg: Annotated[float, Meta(ge=0, le=40), about("The steepest of those ramps.")] = 22.0
    push_m_s: Annotated[NonNegative, about("Largest kick to the base, along each horizontal axis.")] = 0.9
    payload_kg: Annotated[NonNegative, about("Heaviest load in the gripper.")] = 0.7
    load_kg: Annotated[NonNegative, about("Heaviest load that is picked up and put down on the way.")] = 0.0
    drag_n: Annotated[NonNegative, about("Largest force that resists the tool's motion, as a drawer does.")] = 0.0
    blocked_share: Annotated[Share, about("Share of episodes in which a wall or a stuck handle stops the tool.")] = 0.0
    as_built_share: Annotated[
        Share, about("Share of robots with weaker motors, encoder and mount errors, raw foot forces, stalls and more on board.")
    ] = 0.0
    leg_speed_rad_s: Annotated[
        tuple[Positive, Positive, Positive], about("Where the hip's, thigh's and calf's torque runs out on those robots.")
    ] = (30.1, 30.1, 15.7)
    tool_force_n: Annotated[NonNegative, about("Largest force on the tool, along each axis.")] = 15.0
    phone_share: Annotated[Share, about("Share of episodes localised 100 to 160 ms late, with outliers and dropouts.")] = 0.4
    short_preview_share: Annotated[
        Share, about("Share of episodes whose targets are known as little as 0.15 s ahead, and get revised.")
    ] = 0.4
    roughness_samples: Annotated[
        NonNegative, about("Samples over which pushes, loads, phones and short previews grow to these figures.")
    ] = 15e6


class RewardSettings(Section, frozen=True):
    """Tracking, times exp(-costs). Each number weighs the term of that name in envs/rewards.py."""

    shape: Annotated[
        Literal["multiscale", "paper"], about("`paper` is UMI on Legs' reward and curriculum, and ignores the weights.")
    ] = "multiscale"
    heat: Annotated[NonNegative, about("Squared torques.")] = 4e-4
    command_rate: Annotated[NonNegative, about("Squared change of the legs' targets.")] = 0.3
    near_collision: Annotated[NonNegative, about("Contacts under 3 cm away.")] = 0.6
    near_joint_limit: Annotated[NonNegative, about("Joints near their stops.")] = 3.0
    foot_slip: Annotated[NonNegative, about("Sliding feet.")] = 0.2
    feet_under_hips: Annotated[NonNegative, about("Sprawling legs.")] = 1.5
    off_balance: Annotated[NonNegative, about("Being about to tip.")] = 2.5
    tilt: Annotated[NonNegative, about("A base that is not level.")] = 1.0
    crouch: Annotated[NonNegative, about("A low base.")] = 15.0
    out_of_place: Annotated[NonNegative, about("A base badly placed for the arm.")] = 2.5
    pressing: Annotated[NonNegative, about("Pressing on an obstacle with more than the force limit.")] = 2.0
    trotting: Annotated[NonNegative, about("Cost of having the trot switched on.")] = 0.12
    fall: Annotated[NonNegative, about("Ticks of perfect tracking that a fall costs, beyond the rest of its episode.")] = 50.0
    guidance_samples: Annotated[
        Positive, about("Samples after which the costs that only guide (tilt, crouch, out of place) have halved.")
    ] = 300e6


class ControllerSettings(Section, frozen=True):
    """What the controller is made of."""

    hidden: Annotated[Layers, about("The actor's layer widths.")] = (128, 128)
    features: Annotated[
        Literal["ours", "no-preview", "body-frame", "paper"],
        about("`no-preview` sees only the present target. `body-frame` sees targets from the base instead of from the tool."),
    ] = "ours"
    estimator: Annotated[bool, about("Bring the localiser's late pose up to now.")] = True
    arm_prior: Annotated[
        bool, about("Add the network's output to inverse kinematics and dynamics, instead of to the default pose.")
    ] = True
    gait_prior: Annotated[bool, about("Add it to a trot that carries the base to the coming targets.")] = True
    rugged: Annotated[
        bool, about("Remember contacts, and vary the step height, cadence and posture. Needed for terrain, pulls and speed.")
    ] = False
    activation: Annotated[Literal["swish", "elu", "relu"], about("Of actor and critic.")] = "swish"
    trot_hz: Annotated[Positive, about("Strides a second.")] = 3.1
    action_smoothing: Annotated[float, Meta(ge=0, lt=1), about("Share of the last action that each new one keeps.")] = 0.4


class PpoSettings(Section, frozen=True):
    """How it learns."""

    robots: Annotated[Count, about("Simulated at once.")] = 512
    rollout_ticks: Annotated[int, Meta(ge=3, le=1024), about("Ticks between updates.")] = 32
    epochs: Annotated[Count, about("Passes over each rollout.")] = 2
    minibatches: Annotated[Count, about("Gradient steps a pass.")] = 6
    critic_hidden: Annotated[Layers, about("The critic's layer widths.")] = (128, 128)
    discount: Annotated[float, Meta(gt=0, lt=1), about("Per tick.")] = 0.98
    gae_lambda: Annotated[Share, about("Of generalised advantage estimation.")] = 0.9
    initial_std: Annotated[Positive, about("Exploration noise at the start.")] = 0.25
    entropy: Annotated[NonNegative, about("Weight of the entropy bonus.")] = 0.002
    smoothness: Annotated[
        NonNegative, about("Weight of a loss on the second difference of the actor's output along each rollout.")
    ] = 0.2
    target_kl: Annotated[Positive, about("The learning rate adapts to keep each update near this KL divergence.")] = 0.02
    learning_rate: Annotated[Positive, about("The most that adapting to the KL divergence may reach.")] = 2e-3
    learning_rate_samples: Annotated[Positive, about("Samples after which that cap has halved.")] = 20e6
    averaging_iterations: Annotated[Count, about("The exported actor averages the weights of about this many iterations.")] = 60


class Settings(Section, frozen=True):
    minutes: Annotated[Positive, about("Stop after this much training.")] = 10.0
    iterations: Annotated[Annotated[int, Meta(ge=1)] | None, about("Stop after this many iterations, if that comes first.")] = (
        None
    )
    seed: Annotated[Seed, about("The same seed gives the same run on a CPU.")] = 0
    backend: Annotated[Backend, about("The physics to learn in.")] = "compiled"
    device: Annotated[Literal["auto", "cpu", "cuda"], about("Where to train.")] = "auto"
    checkpoint_seconds: Annotated[Positive, about("Time between checkpoints.")] = 30.0
    motions: MotionSettings = MotionSettings()
    task: TaskSettings = TaskSettings()
    reward: RewardSettings = RewardSettings()
    controller: ControllerSettings = ControllerSettings()
    ppo: PpoSettings = PpoSettings()
