<!-- UMI on Legs' robot: an ARX5 bolted to a Go2's back at (0.085, 0, 0.094). -->
<mujoco model="go2_arx5">
  <include file="parts/common.xml"/>
  <worldbody>
    <body name="base">
      <freejoint/>
      <!-- The arm's own base counts toward the trunk's mass. -->
      <inertial mass="7.351" pos="0.0249 0 0.00218" fullinertia="0.0319 0.1073 0.109 0.0001203 -0.001839 -3.63e-05"/>
      <include file="parts/go2.xml"/>
      <body name="link1" pos="0.085 0 0.1543">
        <include file="parts/arx5.xml"/>
      </body>
    </body>
  </worldbody>
</mujoco>
