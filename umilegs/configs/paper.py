"""What a UMI-on-Legs controller's weights do not say. The defaults are its repository's."""

from typing import Annotated

from msgspec import Meta

from umilegs.configs.settings import Section, about

Scale = Annotated[float, Meta(ge=0, le=1000)]
Number = Annotated[float, Meta(ge=-10, le=10)]
PER_JOINT = Meta(min_length=18, max_length=18)


class PaperSettings(Section, frozen=True):
    """Joints are in the order FL, FR, RL, RR, arm. An option overrides config.pkl."""

    position_scale: Annotated[
        Scale, about("Of the targets' positions. The released checkpoints need 2 to 4, and fall with 10.")
    ] = 0.0
    orientation_scale: Annotated[Scale, about("Of the targets' rotations.")] = 1.5
    position_clip_m: Annotated[Scale, about("Of each axis, before scaling.")] = 1000.0
    target_times_s: Annotated[
        tuple[Number, ...], Meta(max_length=11), about("By default, the paper's for that many targets.")
    ] = ()
    from_base: Annotated[bool, about("Targets are seen from the base, as in the body-space baselines.")] = False
    state_scales: Annotated[tuple[Scale, Scale, Scale, Scale], about("Of angles, speeds, gravity and the gyro.")] = (
        1,
        0.05,
        1,
        0.25,
    )
    default_pose: Annotated[tuple[Number, ...], PER_JOINT, about("Radians.")] = (
        *(0.1, 0.8, -1.5, -0.1, 0.8, -1.5, 0.1, 1.0, -1.5, -0.1, 1.0, -1.5),
        *(0, 0.3, 0.5, 0, 0, 0),
    )
    action_scale: Annotated[tuple[Scale, ...], PER_JOINT, about("Radians for an action of 1.")] = (0.25,) * 18
    kp: Annotated[tuple[Scale, ...], PER_JOINT, about("Stiffness.")] = (*(40,) * 12, 100, 100, 100, 20, 20, 5)
    kd: Annotated[tuple[Scale, ...], PER_JOINT, about("Damping.")] = (*(1,) * 12, 3, 3, 3, 2, 1, 0.5)
    estimator: Annotated[bool, about("Bring the localiser's late pose up to now.")] = True
