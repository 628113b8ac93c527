<!-- The same arm 9 cm further forward, over the shoulders, on a 3 cm riser. It reaches further over a table. -->
<mujoco model="go2_arx5_forward">
  <include file="parts/common.xml"/>
  <worldbody>
    <body name="base">
      <freejoint/>
      <!-- The arm's own base counts toward the trunk's mass. -->
      <inertial mass="7.351" pos="0.0302 0 0.00393" fullinertia="0.0319 0.1073 0.109 0.0001203 -0.001839 -3.63e-05"/>
      <include file="parts/go2.xml"/>
      <body name="link1" pos="0.175 0 0.1843">
        <include file="parts/arx5.xml"/>
      </body>
    </body>
  </worldbody>
</mujoco>
