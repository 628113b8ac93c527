"""The simulated tasks, from demonstrations to a policy on legs."""

import http.server
import io
import json
import shlex
import threading
from dataclasses import replace
from pathlib import Path

import mujoco
import numpy as np
import pytest

from umilegs.manipulation.tasks import gripper
from umilegs.manipulation.tasks.bodies import Floating, ticks
from umilegs.manipulation.tasks.catalogue import TASKS, THING
from umilegs.manipulation.tasks.trials import Conditions, Trial
from umilegs.sim2real.runtime.sources import Playback
from umilegs.trajectories.images import Video
from umilegs.trajectories.readers import read_recording
from umilegs.wbc.loading import USUAL_STANCE

pytestmark = pytest.mark.usefixtures("elsewhere")
ON_THE_FLOATING_GRIPPER = ("task", "eval", "cup", "scripted", "--floating", "--trials", 1, "--filmed", 0)


@pytest.mark.parametrize(("task", "localiser"), [("cup", "iphone"), ("push", "mocap"), ("toss", "iphone")])
@pytest.mark.needs("opengl")
def test_the_demonstrator_succeeds_on_legs(umilegs_json, task, localiser):
    result = umilegs_json("task", "eval", task, "scripted", "--localiser", localiser, "--trials", 1)
    assert (result["trials"], result["successes"]) == (1, 1) and Video(Path(result["video"]))(30).std() > 10


@pytest.mark.parametrize("task", TASKS)
def test_success_is_physical(task):
    own = TASKS[task](spec := gripper.floating(), np.random.default_rng(0))
    data = mujoco.MjData(model := spec.compile())
    data.mocap_pos[:] = data.joint("hand").qpos[:3] = (0, 0, 0.5)

    def after(seconds):
        mujoco.mj_step(model, data, round(seconds / model.opt.timestep))
        return own.failure(data)

    assert after(0.2).startswith("not ")
    data.joint(THING).qpos[:3] = own.goal_w + np.array([0, 0, 0.08])
    assert after(0.06) is not None and after(2) is None
    assert all(model.body(model.site_bodyid[site]).name != THING for site in (*model.eq_obj1id[:1], *model.eq_obj2id[:1]))


def test_a_failed_attempt_is_retried_from_another_stance():
    with Trial(Conditions("cup", "scripted", "mocap", retries=2), 0, False) as trial:
        start_s = trial.body.now()

        def move_the_cup():
            if abs(trial.body.now() - start_s - 0.5) < 0.01:
                trial.body.data.joint(THING).qpos[0] += 0.15

        trial.watchers.append(move_the_cup)
        assert trial.play().failures == ["not on the saucer", None] and trial.body.pilot.stance.aslant_rad


@pytest.mark.needs("opengl")
def test_the_operator_can_verify(umilegs_json, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("perhaps\nn\ny\n"))
    result = umilegs_json(*ON_THE_FLOATING_GRIPPER, "--retries", 5, "--verifier", "operator")
    assert (result["successes"], result["attempts"]) == (1, 2)


@pytest.mark.needs("opengl")
def test_a_vision_model_can_verify(umilegs_json, monkeypatch):
    answers, asked = iter(["No.", "Yes, it is.", "It depends"]), []

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(
                (self.path, self.headers["Authorization"], json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": next(answers)}}]}).encode())

    monkeypatch.setenv("UMILEGS_VERIFIER_KEY", "made-up")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        verifier = ("--retries", 5, "--verifier", f"http://127.0.0.1:{server.server_port}/v1", "--verifier-model", "eyes")
        assert umilegs_json(*ON_THE_FLOATING_GRIPPER, *verifier)["attempts"] == 2
        assert "neither yes nor no" in umilegs_json(*ON_THE_FLOATING_GRIPPER, *verifier, status=2)["error"]
        server.shutdown()
    path, key, body = asked[0]
    assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer made-up", "eyes")
    assert body["messages"][0]["content"][1]["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")


@pytest.mark.needs("opengl")
def test_the_whole_chain_runs_and_an_untrained_policy_honestly_fails(umilegs_json):
    assert umilegs_json("task", "record", "push", "push.zarr.zip", "--episodes", 2, "--pixels", 32)["successes"] == 2
    episodes = read_recording(Path("push.zarr.zip")).episodes
    assert all(e.success and e.task == "push" and e.images[0].shape == (32, 32, 3) for e in episodes)
    assert not np.allclose(episodes[0].tool_pos_w[-1], episodes[1].tool_pos_w[-1], atol=0.01)
    tiny = "--recipe small --pixels 32 --steps 2"
    policy = umilegs_json("policy", "train", "--data", "push.zarr.zip", "--out", "run", *shlex.split(tiny))["policy"]
    result = umilegs_json("task", "eval", "push", policy, "--trials", 1, "--filmed", 0)
    assert result["successes"] == 0 and sum(result["failures"].values()) == 1 and result["interval_percent"][0] == 0


def floating_toss(fingers_late_s=0):
    task = TASKS["toss"](spec := gripper.floating(), rng := np.random.default_rng(0))
    body = Floating(spec.compile(), rng)
    script = task.script(body.data, body.tool.latest)
    script = replace(script, width_m=script.width_at(script.times_s - fingers_late_s))
    body.follow(Playback(script, is_placed=True), USUAL_STANCE)
    return task, body, script


def test_the_camera_stays_fixed_to_the_moving_fingers():
    _, body, _ = floating_toss()
    places = []
    for _ in range(50):
        body.tick()
        hand = body.data.body("hand")
        places.append((body.data.camera("wrist").xpos - hand.xpos) @ hand.xmat.reshape(3, 3))
    assert np.ptp(places, axis=0).max() < 1e-9


def test_a_throw_lands_in_the_same_place_whenever_the_fingers_open():
    landings_m = []
    for late_s in (-0.02, 0, 0.02):
        task, body, script = floating_toss(late_s)
        ball_w = []
        for _ in ticks(script.duration_s):
            body.tick()
            ball_w.append(body.data.body(THING).xpos.copy())
        x_m, _, z_m = np.transpose(ball_w)
        falling = slice(z_m.argmax(), z_m.argmax() + np.argmax(z_m[z_m.argmax() :] < 0.2) + 1)
        landings_m.append(np.interp(-0.2, -z_m[falling], x_m[falling]) - task.goal_w[0])
    assert np.ptp(landings_m) < 0.06 and abs(landings_m[1]) < 0.04


def test_the_simulated_server_thinks_about_one_request_at_a_time():
    with Trial(Conditions("push", "scripted", None, inference_s=0.3), 0, False) as trial:
        trial.task.seconds = 3
        trial.play()
        assert trial.bridge.chunks_used == 9
