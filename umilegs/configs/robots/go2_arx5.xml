<!--
  A Unitree Go2 carrying an ARX5 with UMI fingers. Masses, dimensions and leg limits are those of the
  URDF released with UMI on Legs (Ha, Gao, Fu, Tan and Song, 2024). The arm's gains stay within what
  that robot is run with. Its SDK's target limits are in go2_arx5.toml.
-->
<mujoco model="go2_arx5">
  <compiler angle="radian" inertiafromgeom="false"/>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>

  <default>
    <joint armature="0.01" axis="0 1 0"/>
    <default class="hip">
      <joint axis="1 0 0" range="-1.0472 1.0472"/>
    </default>
    <default class="thigh">
      <geom type="box" size="0.017 0.01225 0.1065" pos="0 0 -0.1065"/>
      <default class="front_thigh">
        <joint range="-1.5708 3.4907"/>
      </default>
      <default class="rear_thigh">
        <joint range="-0.5236 4.5379"/>
      </default>
    </default>
    <default class="calf">
      <joint range="-2.7227 -0.83776"/>
      <geom type="capsule" size="0.015" fromto="0.004 0 -0.005 0.02 0 -0.175"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" pos="-0.002 0 -0.213"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="base">
      <freejoint/>
      <inertial mass="7.351" pos="0.0249 0 0.00218" fullinertia="0.0319 0.1073 0.109 0.0001203 -0.001839 -3.63e-05"/>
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

      <!-- The arm's own base is bolted on at (0.085, 0, 0.094) and counts toward the trunk's mass. -->
      <body name="link1" pos="0.085 0 0.1543">
        <joint name="joint1" axis="0 0 1" range="-3.14159 3.14159"/>
        <inertial mass="0.064" pos="0.00571 0.00025 0.01751" fullinertia="9.41e-05 5.07e-05 7.18e-05 1.2e-06 -1.47e-05 1.4e-06"/>
        <body name="link2" pos="0.02 0 0.0402">
          <joint name="joint2" range="0 3.66519"/>
          <inertial mass="1.165" pos="-0.13226 0.00072 0" fullinertia="0.0005706 0.0367 0.03683 0.0001125 1.98e-05 0"/>
          <geom name="upper_arm" type="capsule" size="0.025" fromto="-0.0575 0 0 -0.2125 0 0"/>
          <body name="link3" pos="-0.264 0 0" quat="0 1 0 0">
            <joint name="joint3" range="0 3.14159"/>
            <inertial mass="0.546" pos="0.19096 0.00069 -0.05342" fullinertia="0.001783 0.02487 0.02329 -3.99e-05 0.00571 1.35e-05"/>
            <geom name="forearm" type="capsule" size="0.02" fromto="0.075 0 -0.055 0.225 0 -0.055"/>
            <body name="link4" pos="0.245 0 -0.056">
              <joint name="joint4" range="-1.5708 1.5708"/>
              <inertial mass="0.1" pos="0.03092 0.00661 -0.03139" fullinertia="0.0001783 0.0002118 0.0001133 1.7e-05 7.76e-05 -1.78e-05"/>
              <geom name="wrist" type="capsule" size="0.025" fromto="0.06575 -0.001 -0.045 0.06575 -0.001 0.005"/>
              <body name="link5" pos="0.06575 -0.001 -0.0825">
                <joint name="joint5" axis="0 0 1" range="-1.5708 1.5708"/>
                <inertial mass="0.655" pos="0.00407 0 0.05121" fullinertia="0.00255 0.00255 0.0002696 3e-07 -0.0002153 -6e-07"/>
                <body name="link6" pos="0.02845 0 0.0825" quat="0 1 0 0">
                  <joint name="joint6" axis="1 0 0" range="-1.5708 1.5708"/>
                  <inertial mass="0.902" pos="0.05435 -0.00734 0.01881" fullinertia="0.002298 0.00596 0.005308 0.0001254 -0.0003744 0.0005447"/>
                  <geom name="camera" type="box" size="0.017 0.0355 0.0275" pos="0.016 -0.02 0.085"/>
                  <geom name="fingers" type="capsule" size="0.02" fromto="0.05 0 0 0.195 0 0"/>
                  <!-- UMI's tool frame: z along the fingers, x right, y down. -->
                  <site name="tool" pos="0.22 0 0" quat="0.5 -0.5 0.5 -0.5"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <contact>
    <exclude body1="FL_hip" body2="FL_calf"/>
    <exclude body1="FR_hip" body2="FR_calf"/>
    <exclude body1="RL_hip" body2="RL_calf"/>
    <exclude body1="RR_hip" body2="RR_calf"/>
  </contact>

  <actuator>
    <position name="FL_hip_joint" joint="FL_hip_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="FL_thigh_joint" joint="FL_thigh_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="FL_calf_joint" joint="FL_calf_joint" kp="60" kv="2" forcerange="-35.55 35.55"/>
    <position name="FR_hip_joint" joint="FR_hip_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="FR_thigh_joint" joint="FR_thigh_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="FR_calf_joint" joint="FR_calf_joint" kp="60" kv="2" forcerange="-35.55 35.55"/>
    <position name="RL_hip_joint" joint="RL_hip_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="RL_thigh_joint" joint="RL_thigh_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="RL_calf_joint" joint="RL_calf_joint" kp="60" kv="2" forcerange="-35.55 35.55"/>
    <position name="RR_hip_joint" joint="RR_hip_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="RR_thigh_joint" joint="RR_thigh_joint" kp="60" kv="2" forcerange="-23.7 23.7"/>
    <position name="RR_calf_joint" joint="RR_calf_joint" kp="60" kv="2" forcerange="-35.55 35.55"/>
    <position name="joint1" joint="joint1" kp="100" kv="3" forcerange="-20 20"/>
    <position name="joint2" joint="joint2" kp="100" kv="3" forcerange="-20 20"/>
    <position name="joint3" joint="joint3" kp="100" kv="3" forcerange="-15 15"/>
    <position name="joint4" joint="joint4" kp="30" kv="1" forcerange="-7 7"/>
    <position name="joint5" joint="joint5" kp="30" kv="1" forcerange="-5 5"/>
    <position name="joint6" joint="joint6" kp="20" kv="0.6" forcerange="-5 5"/>
  </actuator>

  <sensor>
    <gyro name="gyro" site="imu"/>
    <accelerometer name="accel" site="imu"/>
    <contact name="FL_foot" geom1="floor" geom2="FL_foot" data="force" reduce="maxforce"/>
    <contact name="FR_foot" geom1="floor" geom2="FR_foot" data="force" reduce="maxforce"/>
    <contact name="RL_foot" geom1="floor" geom2="RL_foot" data="force" reduce="maxforce"/>
    <contact name="RR_foot" geom1="floor" geom2="RR_foot" data="force" reduce="maxforce"/>
  </sensor>
</mujoco>
