"""Every setting of a run on the robot, and what calibration measures."""

from typing import Annotated, Literal

from msgspec import Meta, field

from umilegs.configs.settings import Section, about

Seconds = Annotated[float, Meta(gt=0, le=60)]
Metres = Annotated[float, Meta(gt=0, le=100)]
Speed = Annotated[float, Meta(gt=0, le=100)]
LatencyMs = Annotated[float, Meta(ge=0, le=1000)]
Coordinate = Annotated[float, Meta(ge=-1, le=1)]
Address = Annotated[str, Meta(title="IP")]
Name = Annotated[str, Meta(title="NAME", pattern=r"^[\w.:-]*$")]
Domain = Annotated[int, Meta(ge=0, le=230)]
Port = Annotated[int, Meta(ge=0, le=65535)]
LOOPBACK, SIMULATED_DOMAIN, DEFAULT_ADDRESS = "lo", 1, "127.0.0.1:8770"
MIN_FORCE_N = 10  # Ordinary motion alone shows about as much


class SafetySettings(Section, frozen=True):
    """docs/safety.md says what happens past each limit."""

    tilt_deg: Annotated[float, Meta(gt=0, le=90), about("Of the body.")] = 50.0
    joint_overshoot_rad: Annotated[float, Meta(gt=0, le=1), about("Past a joint's range.")] = 0.15
    leg_speed_rad_s: Annotated[Speed, about("Of any leg joint.")] = 30.0
    arm_speed_rad_s: Annotated[Speed, about("Of any arm joint.")] = 12.0
    strain_s: Annotated[Seconds, about("How long a joint may stay at its torque limit.")] = 2.0
    temperature_c: Annotated[float, Meta(gt=0, le=120), about("Of any leg motor.")] = 75.0
    battery_percent: Annotated[float, Meta(ge=0, le=100), about("The least charge.")] = 10.0
    needs_remote: Annotated[bool, about("Stay down without the remote, which is the stop button.")] = True
    floor_m: Annotated[float, Meta(ge=0, le=1), about("The lowest target over the ground. At a table, its height.")] = 0.015
    ceiling_m: Annotated[float, Meta(ge=0.4, le=2), about("The highest target over the ground.")] = 1.1
    radius_m: Annotated[Metres, about("How far targets may be from where the robot stood up.")] = 3.0
    target_speed_m_s: Annotated[Speed, about("The fastest target. Tossing needs about 4.")] = 2.0
    retreat_speed_m_s: Annotated[Speed, about("The fastest that targets may make it walk backward or sideways.")] = 0.9
    target_spin_rad_s: Annotated[Speed, about("The fastest turn of a target.")] = 8.0
    target_gap_m: Annotated[Metres, about("How far a chunk may start from the present target.")] = 0.3
    tool_error_m: Annotated[Metres, about("How far the tool may be from its target.")] = 0.3
    tool_error_deg: Annotated[float, Meta(gt=0, le=180), about("How far it may be turned from its target.")] = 35.0
    force_n: Annotated[
        float, Meta(ge=MIN_FORCE_N, le=200), about("On the tool or the body, until the robot gives way and holds.")
    ] = 30.0
    pose_jump_m: Annotated[Metres, about("How far a localiser's pose may be from the estimate.")] = 0.15
    state_timeout_s: Annotated[Seconds, about("Silence from the legs, the arm or the loop itself.")] = 0.2
    pose_timeout_s: Annotated[Seconds, about("Silence from the localiser, until the robot holds.")] = 0.7
    blind_s: Annotated[Seconds, about("Silence from the localiser, until it lies down.")] = 3.0
    chunk_timeout_s: Annotated[Seconds, about("Time without a usable chunk, until it holds.")] = 2.0


class LocaliserSettings(Section, frozen=True):
    """Neither protocol authenticates, so both ends must be named."""

    kind: Annotated[Literal["iphone", "mocap"], about("iPhoneVIO, or OptiTrack's NatNet.")] = "iphone"
    address: Annotated[Address, about("This computer's own address on the localiser's network.")] = ""
    peer: Annotated[Address, about("The phone's or Motive's address. Nothing else is listened to.")] = ""
    port: Annotated[Port, about("Ours for a phone, Motive's for NatNet commands. 0 means 5555 and 1510.")] = 0
    body: Annotated[int, about("The robot's rigid body in Motive, by streaming ID.")] = 1
    up: Annotated[Literal["y", "z"], about("Motive's Up Axis setting. A phone's is y.")] = "y"


class BridgeSettings(Section, frozen=True):
    """The link to a remote policy."""

    rate_hz: Annotated[float, Meta(ge=1, le=50), about("Observations a second.")] = 10.0
    blend_s: Annotated[float, Meta(ge=0.1, le=1), about("The shortest time over which a new chunk takes over.")] = 0.3
    slowing: Annotated[
        float, Meta(ge=1, le=10), about("Play a UMI server's chunks this many times slower than 50 ms a step.")
    ] = 1.0
    umi_config: Annotated[
        str,
        Meta(title="FILE"),
        about("The YAML that a UMI server writes beside its checkpoint. It names the pose representation."),
    ] = ""
    umi_poses: Annotated[
        Literal["", "relative", "rel", "abs"], about("That checkpoint's pose representation, if its YAML is not at hand.")
    ] = ""
    umi_history: Annotated[int, Meta(ge=1, le=8), about("The observation horizon of a UMI server's checkpoint, for poses.")] = 2
    umi_pictures: Annotated[int, Meta(ge=1, le=8), about("The same, for images.")] = 2
    latency_matching: Annotated[bool, about("Time chunks from the camera's instant, and lead the gripper by its delay.")] = True


class RunSettings(Section, frozen=True):
    interface: Annotated[Name, about("The network interface that the Go2 is on, or lo for `umilegs sim-robot`.")] = ""
    domain: Annotated[Domain | None, about("Of DDS. A Go2's is 0, and the default on lo is 1.")] = None
    arm: Annotated[Name, about("The ARX5's CAN interface, such as can0.")] = ""
    arm_model: Annotated[Name, about("As arx5-interface names it, such as X5_umi. A wrong one is dangerous.")] = ""
    gripper_open_readout: Annotated[
        Annotated[float, Meta(ge=-10, le=10)] | None, about("Its motor's angle when open. Recent ones turn the other way: -3.4.")
    ] = None
    gripper_width_m: Annotated[Annotated[float, Meta(ge=0.02, le=0.2)] | None, about("When open. Recent ones: 0.082.")] = None
    camera: Annotated[
        str, Meta(title="DEVICE"), about("The wrist camera, such as /dev/video0. With --sim, any name gives a rendered one.")
    ] = ""
    camera_format: Annotated[
        Name, about("As FFmpeg names it, such as mjpeg or yuyv422. By default, the camera's present one.")
    ] = ""
    camera_size: Annotated[str, Meta(title="WxH", pattern=r"^([1-9]\d{1,3}x[1-9]\d{1,3})?$"), about("Such as 1920x1080.")] = ""
    camera_rate_hz: Annotated[Annotated[float, Meta(ge=10, le=240)] | None, about("The camera's frames a second.")] = None
    release_sport_mode: Annotated[bool, about("Lay the robot down and stop its own controller first.")] = True
    localiser: LocaliserSettings = LocaliserSettings()
    bridge: BridgeSettings = BridgeSettings()
    safety: SafetySettings = SafetySettings()


class Mount(Section, frozen=True):
    """The phone's camera or the rigid body, in the base frame."""

    latency_ms: LatencyMs
    position_m: tuple[Coordinate, Coordinate, Coordinate]
    quat_wxyz: tuple[Coordinate, Coordinate, Coordinate, Coordinate]


# UMI on Legs' 60 degree holder, which looks backward and 30 degrees up, and its measured latency.
PAPER_PHONE = Mount(latency_ms=140, position_m=(-0.1058, -0.0368, 0.159), quat_wxyz=(0.353553, 0.612372, 0.612372, 0.353553))


class Calibration(Section, frozen=True):
    is_simulated: bool = False
    """Measured on a simulated robot, so a real one refuses it."""
    joint_delay_ms: dict[str, LatencyMs] = field(default_factory=dict)
    joint_zero_rad: dict[str, Annotated[float, Meta(ge=-0.15, le=0.15)]] = field(default_factory=dict)
    """What each encoder reads when its joint is truly at zero."""
    gripper_delay_ms: LatencyMs = 60.0
    camera_latency_ms: LatencyMs = 170.0  # UMI's GoPro and capture card
    iphone: Mount = PAPER_PHONE
    mocap: Mount | None = None
    """A rigid body's axes are whatever its operator chose, so there is no default."""
