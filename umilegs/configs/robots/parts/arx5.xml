<!-- An ARX5 with UMI fingers, from its first link on.
     Masses, dimensions and limits are those of the URDF released with UMI on Legs (Ha, Gao, Fu, Tan and Song, 2024). -->
<mujoco>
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
</mujoco>
