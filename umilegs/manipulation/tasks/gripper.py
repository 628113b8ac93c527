"""Working fingers, on the robot's hand or on one that floats."""

import mujoco
import numpy as np

from umilegs.configs.robot import RobotFiles
from umilegs.sim2real.simulation.scenery import furnish, furnished
from umilegs.trajectories.episode import LEVEL_TOOL_WXYZ, OPEN_WIDTH_M

FINGERS, HOLDER = ("left_finger", "right_finger"), "holder"
TOOL_IN_HAND_M, PAD_M = 0.22, 0.005
SPRING_N_M, MOST_GRIP_N = 700.0, 25.0


def add_fingers(spec: mujoco.MjSpec, hand: mujoco.MjsBody) -> mujoco.MjSpec:
    """Like UMI's, they are soft: the width is the drive's, and closing past an object's size is what squeezes it."""
    span = spec.add_tendon(name="span")
    for name, side in zip(FINGERS, (1, -1), strict=True):
        finger = hand.add_body(
            name=name, pos=(0.165, side * PAD_M, 0), mass=0.02, inertia=(4e-5,) * 3, ipos=(0, 0, 0), explicitinertial=True
        )
        finger.add_joint(
            name=name, type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, side, 0), range=(0, OPEN_WIDTH_M / 2), armature=0.2, damping=8
        )
        pad = {"size": (0.07, PAD_M, 0.01), "friction": (1.2, 0.02, 0.001), "condim": 4, "solref": (0.01, 1)}
        finger.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_BOX, rgba=(1, 0.55, 0.1, 1), **pad)
        span.wrap_joint(name, 1)
    spec.add_exclude(bodyname1=FINGERS[0], bodyname2=FINGERS[1])
    spec.add_equality(
        type=mujoco.mjtEq.mjEQ_JOINT, name1=FINGERS[0], name2=FINGERS[1], data=np.eye(mujoco.mjNEQDATA)[1], solref=(0.005, 1)
    )
    drive = spec.add_actuator(
        name="gripper", trntype=mujoco.mjtTrn.mjTRN_TENDON, target="span", forcerange=(-MOST_GRIP_N, MOST_GRIP_N)
    )
    drive.set_to_position(SPRING_N_M)
    return spec


def on_legs(robot: RobotFiles) -> mujoco.MjSpec:
    spec = furnished(robot)
    stand_in = spec.geom("fingers")
    stand_in.contype, stand_in.conaffinity, stand_in.rgba = 0, 0, (0, 0, 0, 0)
    return add_fingers(spec, spec.site("tool").parent)


def floating() -> mujoco.MjSpec:
    """No robot: an unseen hand holds the gripper, at the pose of the mocap body."""
    spec = mujoco.MjSpec.from_string(f"""
        <mujoco>
          <compiler angle="radian" inertiafromgeom="false"/>
          <option timestep="0.002" integrator="implicitfast" cone="elliptic" impratio="10"/>
          <worldbody>
            <geom name="floor" type="plane" size="0 0 1"/>
            <body name="{HOLDER}" mocap="true"><site name="{HOLDER}"/></body>
            <body name="hand" gravcomp="1">
              <freejoint name="hand"/>
              <inertial mass="1.5" pos="0.15 0 0" diaginertia="0.02 0.02 0.02"/>
              <site name="tool" pos="{TOOL_IN_HAND_M} 0 0" quat="{" ".join(map(str, LEVEL_TOOL_WXYZ))}"/>
            </body>
          </worldbody>
          <equality><weld site1="tool" site2="{HOLDER}" solref="0.005 1"/></equality>
        </mujoco>""")
    return add_fingers(furnish(spec, spec.body("hand")), spec.body("hand"))
