"""Diffusion policies: UMI's checkpoints against UMI's own outputs, and ours from training to serving."""

import json
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from takes import through

import umilegs
from umilegs.configs.policy import CAMERA, POLICY_RECIPES, PolicySettings
from umilegs.errors import UserError
from umilegs.manipulation import umi_checkpoint
from umilegs.manipulation.demonstrations import Demonstrations, held_out_first, shape_for, weights_of
from umilegs.manipulation.network import Network
from umilegs.manipulation.policy import Policy, save_policy
from umilegs.manipulation.quick import quickened
from umilegs.manipulation.serving import ServedPolicy
from umilegs.manipulation.training import Trainer
from umilegs.run_folder import owning
from umilegs.trajectories.episode import Images
from umilegs.trajectories.poses import as_matrix
from umilegs.trajectories.readers import read_recording
from umilegs.trajectories.recording import UMI_HZ, Recording
from umilegs.trajectories.relative import in_world, seen_from
from umilegs.trajectories.tracking import Conditions, NamedFile, write_tracking
from umilegs.trajectories.writers import Edits, write_recording

pytestmark = pytest.mark.usefixtures("elsewhere")
TINY = shlex.split("--encoder test_resnet --pretrained false --pixels 32 --pictures 1 --widths 16 16 --batch 16")
TINY += ["--denoising-steps", "4"]
TRAIN = ["policy", "train", "--data", "takes.zarr", *TINY, "--prediction", "sample", "--learning-rate", "5e-3"]


def matrices(poses):
    return as_matrix(poses[..., :3], Rotation.from_rotvec(poses[..., 3:6]))


@pytest.fixture(scope="module")
def golden(outside_data):
    return umilegs.load_policy(outside_data / "umi-golden/tiny_vit.ckpt"), np.load(outside_data / "umi-golden/expected.npz")


@pytest.mark.parametrize("sample", range(3))
def test_umis_checkpoint_gives_umis_observations_actions_and_world_poses(golden, sample):
    policy, own = golden[0], {name: values[sample] for name, values in golden[1].items()}
    observation = {name.removeprefix("obs_"): values for name, values in own.items() if name.startswith("obs_")}
    np.testing.assert_allclose(policy.predict(observation, own["noise"]), own["action"], atol=2e-4)

    pictures = (255 * np.moveaxis(observation[CAMERA], 1, -1)).round().astype(np.uint8)
    seen = umilegs.Observation(0, matrices(own["tcp_pose"]), own["gripper_width"][:, 0], pictures, matrices(own["start_pose"]))
    for name, values in (served := ServedPolicy(policy, mask="none")).inputs(seen).items():
        np.testing.assert_allclose(values, observation[name], atol=1e-6)
    served.policy = type("Stored", (), {"predict": lambda *_: own["action"]})()
    np.testing.assert_allclose(seen.tool_poses_w[-1] @ served(seen).tool_poses, matrices(own["world_action"]), atol=1e-5)
    assert served.needs.picture_ages_s == served.needs.pose_ages_s == pytest.approx((3 / UMI_HZ, 0), abs=1e-6)


def test_training_sees_what_umis_does(golden, outside_data):
    episodes, expected = read_recording(outside_data / "umi-golden/cup.zarr.zip").episodes, golden[1]
    data = Demonstrations(episodes, [0 * e.times_s for e in episodes], shape_for(PolicySettings(), UMI_HZ), UMI_HZ, 1, (0,))
    for name, values in data.numbers(np.array([20, 30, 50])).items():
        np.testing.assert_allclose(values, expected["dataset_action" if name == "action" else f"obs_{name}"], atol=1e-5)


def test_a_saved_policy_is_the_same_and_a_quickened_one_is_close(golden):
    policy, noise = golden[0], golden[1]["noise"][0]
    observation = {name.removeprefix("obs_"): values[0] for name, values in golden[1].items() if name.startswith("obs_")}
    save_policy(Path("copy.safetensors"), policy.network)
    quick = quickened(policy, torch.device("cpu"))[0].predict(observation, noise)
    np.testing.assert_array_equal(
        umilegs.load_policy("copy.safetensors").predict(observation, noise), exact := policy.predict(observation, noise)
    )
    assert (abs(quick - exact) * policy.network.scale["action"].numpy() / 2).max() < 0.01


def umi_config(**policy):
    def series(horizon, *shape, **more):
        return {"horizon": horizon, "down_sample_steps": 2, "shape": list(shape), **more}

    inputs = {
        CAMERA: series(1, 3, 32, 32, type="rgb"),
        "robot0_eef_pos": series(3, 3),
        "robot0_gripper_width": series(1, 1, ignore_by_policy=True),
    }
    usual = {
        "_target_": "diffusion_policy.DiffusionUnetTimmPolicy",
        "noise_scheduler": {"_target_": "diffusers.DDIMScheduler", "num_train_timesteps": 50},
        "obs_encoder": {"model_name": "vit_xsmall_patch16_clip_224.tinyclip_yfcc15m"},
        "down_dims": [8, 16],
    }
    return {
        "policy": usual | policy,
        "task": {"shape_meta": {"obs": inputs, "action": series(8, 10)}},
        "training": {"use_ema": False},
    }


def test_other_horizons_a_clip_vit_and_the_old_pose_form():
    shape = umi_checkpoint.shape_of(umi_config())
    served = ServedPolicy(Policy(Network(shape)))
    assert shape.pose_form == "rel" and served.needs.pose_ages_s == pytest.approx(np.array([4, 2, 0]) / UMI_HZ, abs=1e-6)
    assert any("norm_pre" in name for name in served.policy.network.state_dict()) and len(served(served.example()).times_s) == 8
    present, pose = matrices(np.array([[1, 0, 0, 0, 0, np.pi / 2], [1, 2, 0, 0, 0, np.pi]]))
    assert seen_from(present, pose, "rel")[:3, 3] == pytest.approx([0, 2, 0]) and seen_from(present, pose)[
        :3, 3
    ] == pytest.approx([2, 0, 0])
    assert in_world(present, seen_from(present, pose, "rel"), "rel") == pytest.approx(pose)


class Harmful:
    def __reduce__(self):
        return open, ("harmed", "w")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (umi_config(_target_="a.DiffusionTransformerTimmPolicy"), "has a DiffusionTransformerTimmPolicy"),
        (umi_config(obs_encoder={"model_name": "resnet34.a1_in1k"}), "resnet34.a1_in1k, which is no ViT"),
        (umi_config(obs_encoder={"model_name": "vit_unheard_of"}), "timm .* does not have"),
        (umi_config(down_dims=[4096] * 4), "lacks finite weights"),
        (Harmful(), "names .*open, which could run code"),
        (None, "cut short"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_is_refused_by_name(config, message):
    torch.save({"cfg": config, "state_dicts": {"model": {}}}, "policy.ckpt")
    with pytest.raises(UserError, match=message):
        umilegs.load_policy("policy.ckpt")
    assert not Path("harmed").exists()


def takes():
    """A bright picture means go left, and a dark one right. The failed take goes up."""
    episodes = []
    for number in range(9):
        picture, side = np.full((32, 32, 3), 40 + 170 * (number % 2), np.uint8), 0.3 if number % 2 else -0.3
        times_s = np.arange(40) / 20
        still = through((0, 0, 0.3, 0, 0, 0), (39 / 20, 0, 0, 0.3, 0, 0, 0), rate_hz=20)
        pos_w = still.tool_pos_w + np.outer(times_s, (0, side, 0) if number < 8 else (0, 0, 0.3)) + (0.01 * number, 0, 0)
        images = Images(lambda _, p=picture: p, np.arange(40))
        episodes.append(replace(still, tool_pos_w=pos_w, width_m=np.full(40, 0.085), images=images, success=number < 8))
    write_recording(Recording("made up", episodes), Path("takes.zarr"), "zarr", Edits())
    return read_recording(Path("takes.zarr")).episodes


def test_a_trained_policy_acts_on_what_it_sees_and_refuses_what_it_cannot(umilegs_json):
    takes()
    result = umilegs_json(*TRAIN, "--out", "run", "--steps", 250, "--poses", 1)
    assert (result["episodes"], result["held_out"]) == (7, 1) and result["error_cm"] < 4
    served = ServedPolicy(policy := umilegs.load_policy(result["policy"]))
    for grey, right_m in ((210, -0.15), (40, 0.15)):
        seen = replace(served.example(), pictures=np.full((1, 32, 32, 3), grey, np.uint8), widths_m=np.array([0.085]))
        assert served(seen).tool_poses[10, :3, 3] == pytest.approx([right_m, 0, 0], abs=0.06)
    inputs = served.inputs(seen)
    spoilt = {
        r"shape \(1, 3, 8, 8\)": np.zeros((1, 3, 8, 8)),
        "from 0 to 1": 255 * inputs[CAMERA],
        "not finite": np.nan * inputs[CAMERA],
    }
    for message, observation in [
        ("lacks camera0_rgb", {}),
        *((text, inputs | {CAMERA: value}) for text, value in spoilt.items()),
    ]:
        with pytest.raises(UserError, match=message):
            policy.predict(observation)
    Path("cut.safetensors").write_bytes(Path(result["policy"]).read_bytes()[:-9])
    assert "cut short" in umilegs_json("policy", "serve", "cut.safetensors", status=2)["error"]


def test_an_interrupted_run_resumes_to_the_same_weights(umilegs_json, monkeypatch):
    takes()
    umilegs_json(*TRAIN, "--out", "whole", "--steps", 6)
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "losses", lambda self, every=Trainer.losses: (loss for _, loss in zip(range(3), every(self), strict=False))
        )
        assert umilegs_json(*TRAIN, "--out", "parts", "--steps", 6)["steps"] == 3
    assert "cannot change the run's batch" in umilegs_json(*TRAIN, "--out", "parts", "--resume", "--batch", 3, status=2)["error"]
    assert "the same --data" in umilegs_json(*TRAIN, "--out", "parts", "--resume", "--rate", 11, status=2)["error"]
    assert "is a policy's" in umilegs_json("train", "--out", "parts", "--resume", status=2)["error"]
    with owning(Path("parts"), is_new=False):
        assert "another process" in umilegs_json(*TRAIN, "--out", "parts", "--resume", status=2)["error"]
    umilegs_json(*TRAIN, "--out", "parts", "--resume")
    whole, parts = (umilegs.load_policy(f"{name}/policy.safetensors").network.state_dict() for name in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, rtol=0, atol=0)


def test_frames_that_the_robot_cannot_follow_count_for_less_on_two_ranks(torchrun):
    assert weights_of(np.array([0, 0, 0.03, 0, 0, np.inf]), 2).tolist() == [1, 0.5, 0.5, 1, 0, 0]
    conditions = Conditions(0.2, NamedFile("it.onnx", "0" * 64), None, 0)
    write_tracking(Path("tracking.npz"), takes(), [np.full((40, 2), 0.01)] * 9, [True] * 9, conditions)
    command = [*torchrun, "-m", "umilegs", *TRAIN, "--out", "run", "--steps", "3", "--tracking", "tracking.npz", "--json"]
    assert json.loads(subprocess.check_output(command))["steps"] == 3


def test_no_policy_learns_widths_that_were_never_recorded(umilegs_json):
    episodes = takes()
    episodes[3] = replace(episodes[3], width_m=None)
    write_recording(Recording("made up", episodes), Path("mixed.zarr"), "zarr", Edits())
    error = umilegs_json(*TRAIN, "--data", "mixed.zarr", "--out", "run", status=2)["error"]
    assert "episode 3 has no gripper widths" in error and not Path("run").exists()


def test_copies_of_an_episode_are_held_out_together():
    episodes = 3 * takes()
    for seed in range(5):
        shuffled, held = held_out_first(episodes, PolicySettings(seed=seed, held_out=0.3))
        assert held == 9 and len(shuffled) == 27
        assert not {e.fingerprint() for e in shuffled[:held]} & {e.fingerprint() for e in shuffled[held:]}


def test_past_poses_are_too_noisy_to_extrapolate_and_the_actions_stay_exact():
    episodes, rows = takes()[:1], np.full(500, 10)
    data = Demonstrations(episodes, [np.zeros(40)], shape_for(PolicySettings(), 20), 20, 1, (0,))
    exact, noisy = data.numbers(rows), data.numbers(rows, np.random.default_rng(0))
    speeds_m_s = (noisy["robot0_eef_pos"] - exact["robot0_eef_pos"]) / 0.05
    assert speeds_m_s[:, 0].std() > 0.3 and abs(speeds_m_s[:, 1]).max() < 1e-6
    assert noisy["action"] == pytest.approx(exact["action"])


def test_the_optimiser_keeps_the_layout_of_checkpoint_format_1():
    settings = PolicySettings(**POLICY_RECIPES["small"])
    data = Demonstrations(takes()[:1], [np.zeros(40)], shape_for(settings, 20), 20, 1, (0,))
    trainer = Trainer(settings, data, torch.device("cpu"), None)
    network, groups = trainer.network, trainer.optimiser.param_groups
    expected = [[*network.unet.parameters(), *network.sketcher.parameters()], [*network.encoders.parameters()]]
    assert [list(map(id, group["params"])) for group in groups] == [list(map(id, own)) for own in expected]
