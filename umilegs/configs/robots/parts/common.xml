<!-- The floor, motors and sensors. The arm's gains stay within what UMI on Legs' robot is run with. -->
<mujoco>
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
    <contact name="FL_foot" body1="world" geom2="FL_foot" data="force" reduce="netforce"/>
    <contact name="FR_foot" body1="world" geom2="FR_foot" data="force" reduce="netforce"/>
    <contact name="RL_foot" body1="world" geom2="RL_foot" data="force" reduce="netforce"/>
    <contact name="RR_foot" body1="world" geom2="RR_foot" data="force" reduce="netforce"/>
  </sensor>
</mujoco>
