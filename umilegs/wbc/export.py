"""Write the whole controller as one ONNX file."""

import logging
import warnings
from pathlib import Path

import msgspec
import onnx
import torch
from onnxscript import optimizer
from torch import Tensor

from umilegs.configs.robot import TICK_S
from umilegs.envs.maths.algebra import IDENTITY_QUAT, Z, quat_from_rotvec
from umilegs.envs.robot import GRAVITY_W, Robot
from umilegs.envs.sensors import PREVIEW_S, Readings
from umilegs.files import write_atomically
from umilegs.wbc.controller import Memory, WholeBodyController
from umilegs.wbc.loading import CONTROLLER_FORMAT, DEFAULT_FORCE_LIMIT_N, FORCE_OUTPUTS, OUTPUTS, Description, Provenance
from umilegs.wbc.networks import encoded_networks
from umilegs.wbc.reshapes import drop_reshapes


class ControllerGraph(torch.nn.Module):
    """The fields of Readings and a memory in; OUTPUTS out."""

    def __init__(self, controller: WholeBodyController, actor: torch.nn.Module) -> None:
        super().__init__()
        self.controller, self.actor = controller, actor

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        seen = self.controller.observe(inputs[-1], Readings(*inputs[:-1]))
        memory = self.controller.act(seen.memory, self.actor(seen.features[None])[0])
        base_pose_w = torch.cat([seen.base.to_world, seen.base.pos_w[:, None]], 1)
        poses = (torch.cat([pose, torch.eye(4)[3:]]) for pose in (base_pose_w, seen.tool_pose_w))
        robot = self.controller.robot
        feet_w = robot.footholds_w(seen.link_poses_b, seen.base.to_world, torch.zeros(3)).mean(0)
        felt = (memory.felt.force_w.clone(), seen.given_way_w) if self.controller.settings.arm_prior else ()
        return memory.command.clone(), *poses, robot.foot_radius.mean() * Z - feet_w, *felt, memory.pack()


def reference_readings(robot: Robot, generator: torch.Generator) -> Readings:
    """A standing robot with every reading a little off, so that no weight goes unused."""
    still = Readings.zeros().replace(
        joint_pos=robot.default_pose,
        accel=-GRAVITY_W,
        imu_quat=IDENTITY_QUAT,
        foot_force=torch.full((4,), 45.0),
        base_pos=torch.tensor([0, 0, robot.standing_height_m]),
        base_quat=IDENTITY_QUAT,
        force_limit_n=torch.tensor(DEFAULT_FORCE_LIMIT_N),
        target_pos=torch.tensor([0.7, 0, 0.35]) + PREVIEW_S[:, None] * torch.tensor([0.4, 0.3, -0.1]),
        target_quat=quat_from_rotvec(torch.tensor([-1.5, 1.5, -1.0])).expand(len(PREVIEW_S), 4),
    )
    noisy = Readings.unpack(still.pack() + 0.002 * torch.randn(Readings.width(), generator=generator))
    return noisy.replace(elapsed_s=torch.tensor(TICK_S), pose_age_s=torch.tensor(0.03))


def tidy(values: Tensor) -> list[float]:
    return values.double().round(decimals=6).tolist()


def export_controller(
    path: Path, controller: WholeBodyController, actor: torch.nn.Module, networks: dict[str, Tensor], training: Provenance
) -> None:
    robot = controller.robot
    graph = ControllerGraph(controller, actor).eval()
    generator = torch.Generator().manual_seed(0)
    memory = torch.zeros(Memory.width())
    for _ in range(5):
        inputs = {name: value.clone() for name, value in vars(reference_readings(robot, generator)).items()} | {"memory": memory}
        outputs = graph(*inputs.values())
        memory = outputs[-1]
    names = [name for name in OUTPUTS if controller.settings.arm_prior or name not in FORCE_OUTPUTS]
    for chatty in ("torch.onnx", "onnxscript"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph, tuple(inputs.values()), input_names=list(inputs), output_names=names, verbose=False, optimize=False
        )
    assert program is not None
    # The exporter's other optimisations take half as long again, and make a step no quicker.
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    drop_reshapes(model)
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        del part.metadata_props[:]

    description = Description(
        robot=robot.files,
        joint_names=robot.joint_names,
        kp=tidy(robot.kp),
        kd=tidy(robot.kd),
        default_pose=tidy(robot.default_pose),
        lower=tidy(controller.lower),
        upper=tidy(controller.upper),
        torque_limit=tidy(robot.torque_limit),
        arm_slew_rad_s=tidy(robot.arm_slew_rad_s),
        rate_hz=1 / TICK_S,
        preview_s=tidy(controller.preview_s),
        reference_inputs={name: value.tolist() for name, value in inputs.items()},
        reference_outputs={name: value.tolist() for name, value in zip(names, outputs, strict=True)},
        training=training,
    )
    metadata = {
        "umilegs.format": str(CONTROLLER_FORMAT),
        "umilegs.description": msgspec.json.encode(description).decode(),
        "umilegs.networks": encoded_networks(networks),
    }
    onnx.helper.set_model_props(model, metadata)
    write_atomically(path, model.SerializeToString())
