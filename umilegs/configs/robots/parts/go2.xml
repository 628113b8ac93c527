<!-- What is fixed to a Unitree Go2's base.
     Masses, dimensions and limits are those of the URDF released with UMI on Legs (Ha, Gao, Fu, Tan and Song, 2024). -->
<mujoco>
  <geom name="trunk" type="box" size="0.1881 0.04675 0.057"/>
  <geom name="head" type="capsule" size="0.05" fromto="0.285 0 -0.035 0.285 0 0.055"/>
  <geom name="lidar" type="sphere" size="0.047" pos="0.293 0 -0.06"/>
  <site name="imu" pos="-0.02557 0 0.04232"/>

  <body name="FL_hip" pos="0.1934 0.0465 0">
    <joint name="FL_hip_joint" class="hip"/>
    <inertial mass="0.678" pos="-0.0054 0.00194 -0.000105" fullinertia="0.00048 0.000884 0.000596 -3e-06 1.1e-06 -1.4e-06"/>
    <geom name="FL_hip" type="capsule" size="0.046" fromto="0 0.06 0 0 0.1 0"/>
    <body name="FL_thigh" pos="0 0.0955 0">
      <joint name="FL_thigh_joint" class="front_thigh"/>
      <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 8.72e-05 -0.000289 0.000808"/>
      <geom name="FL_thigh" class="front_thigh"/>
      <body name="FL_calf" pos="0 0 -0.213">
        <joint name="FL_calf_joint" class="calf"/>
        <inertial mass="0.194" pos="0.00435 -0.000774 -0.1352" fullinertia="0.001395 0.001416 4.35e-05 5e-07 1e-07 1.13e-05"/>
        <geom name="FL_calf" class="calf"/>
        <geom name="FL_foot" class="foot"/>
      </body>
    </body>
  </body>

  <body name="FR_hip" pos="0.1934 -0.0465 0">
    <joint name="FR_hip_joint" class="hip"/>
    <inertial mass="0.678" pos="-0.0054 -0.00194 -0.000105" fullinertia="0.00048 0.000884 0.000596 3e-06 1.1e-06 1.4e-06"/>
    <geom name="FR_hip" type="capsule" size="0.046" fromto="0 -0.06 0 0 -0.1 0"/>
    <body name="FR_thigh" pos="0 -0.0955 0">
      <joint name="FR_thigh_joint" class="front_thigh"/>
      <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 -8.72e-05 -0.000289 -0.000808"/>
      <geom name="FR_thigh" class="front_thigh"/>
      <body name="FR_calf" pos="0 0 -0.213">
        <joint name="FR_calf_joint" class="calf"/>
        <inertial mass="0.194" pos="0.00435 0.000774 -0.1352" fullinertia="0.001395 0.001416 4.35e-05 -5e-07 1e-07 -1.13e-05"/>
        <geom name="FR_calf" class="calf"/>
        <geom name="FR_foot" class="foot"/>
      </body>
    </body>
  </body>

  <body name="RL_hip" pos="-0.1934 0.0465 0">
    <joint name="RL_hip_joint" class="hip"/>
    <inertial mass="0.678" pos="0.0054 0.00194 -0.000105" fullinertia="0.00048 0.000884 0.000596 3e-06 -1.1e-06 -1.4e-06"/>
    <geom name="RL_hip" type="capsule" size="0.046" fromto="0 0.06 0 0 0.1 0"/>
    <body name="RL_thigh" pos="0 0.0955 0">
      <joint name="RL_thigh_joint" class="rear_thigh"/>
      <inertial mass="1.152" pos="-0.00374 -0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 8.72e-05 -0.000289 0.000808"/>
      <geom name="RL_thigh" class="rear_thigh"/>
      <body name="RL_calf" pos="0 0 -0.213">
        <joint name="RL_calf_joint" class="calf"/>
        <inertial mass="0.194" pos="0.00435 -0.000774 -0.1352" fullinertia="0.001395 0.001416 4.35e-05 5e-07 1e-07 1.13e-05"/>
        <geom name="RL_calf" class="calf"/>
        <geom name="RL_foot" class="foot"/>
      </body>
    </body>
  </body>

  <body name="RR_hip" pos="-0.1934 -0.0465 0">
    <joint name="RR_hip_joint" class="hip"/>
    <inertial mass="0.678" pos="0.0054 -0.00194 -0.000105" fullinertia="0.00048 0.000884 0.000596 -3e-06 -1.1e-06 1.4e-06"/>
    <geom name="RR_hip" type="capsule" size="0.046" fromto="0 -0.06 0 0 -0.1 0"/>
    <body name="RR_thigh" pos="0 -0.0955 0">
      <joint name="RR_thigh_joint" class="rear_thigh"/>
      <inertial mass="1.152" pos="-0.00374 0.0223 -0.0327" fullinertia="0.00584 0.0058 0.00103 -8.72e-05 -0.000289 -0.000808"/>
      <geom name="RR_thigh" class="rear_thigh"/>
      <body name="RR_calf" pos="0 0 -0.213">
        <joint name="RR_calf_joint" class="calf"/>
        <inertial mass="0.194" pos="0.00435 0.000774 -0.1352" fullinertia="0.001395 0.001416 4.35e-05 -5e-07 1e-07 -1.13e-05"/>
        <geom name="RR_calf" class="calf"/>
        <geom name="RR_foot" class="foot"/>
      </body>
    </body>
  </body>
</mujoco>
