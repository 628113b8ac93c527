"""Has LeRobot itself train on, delete from, split, merge and relabel a set that umilegs wrote, and reads the results back.

LeRobot needs an environment of its own: pip install "lerobot[dataset,training]". Its options do not parse on Python 3.14.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from umilegs import data

EDITS = """
from lerobot.datasets import dataset_tools as tools
from lerobot.datasets.lerobot_dataset import LeRobotDataset

ours = LeRobotDataset("local/ours", root="ours")
tools.modify_tasks(tools.delete_episodes(ours, [0], output_dir="deleted"), new_task="relabelled")
parts = tools.split_dataset(ours, {"first": [0], "rest": list(range(1, ours.num_episodes))}, output_dir="parts")
tools.merge_datasets(list(parts.values()), "local/merged", output_dir="merged")
"""
TRAINING = """
--dataset.repo_id=local/ours --dataset.root=ours --dataset.video_backend=pyav --output_dir=run --steps=3 --batch_size=2
--num_workers=0 --save_checkpoint=false --trackio.enable=false --policy.type=act --policy.device=cpu --policy.push_to_hub=false
--log_freq=1 --policy.pretrained_backbone_weights=null --policy.dim_model=64 --policy.dim_feedforward=64
--policy.normalization_mapping={"VISUAL":"MEAN_STD","STATE":"QUANTILES","ACTION":"QUANTILES"}
"""


def inputs_without_depth(folder: Path) -> list[str]:
    """ACT takes every picture for a colour one, so a set with depth has its inputs named."""
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    if not any(feature.get("info", {}).get("is_depth_map") for feature in features.values()):
        return []
    inputs = {"observation.state": {"type": "STATE", "shape": features["observation.state"]["shape"]}}
    for key, feature in features.items():
        if feature["dtype"] == "video":
            inputs[key] = {"type": "VISUAL", "shape": [3, *feature["shape"][:2]]}
    return [f"--policy.input_features={json.dumps(inputs)}"]


def contents(episode: data.Episode) -> tuple[object, ...]:
    return {*episode.other_arms}, {*episode.all_images, *episode.fields}, episode.success


def compare(path: Path, expected: list[data.Episode]) -> None:
    pairs = list(zip(data.read(path).episodes, expected, strict=True))
    position_m = max(abs(ours.tool_pos_w - theirs.tool_pos_w).max() for ours, theirs in pairs)
    levels = max(np.abs(ours.images[-1].astype(int) - theirs.images[-1]).max() for ours, theirs in pairs)
    is_whole = all(contents(ours) == contents(theirs) for ours, theirs in pairs)
    tasks = sorted({str(ours.task) for ours, _ in pairs})
    print(f"{path.name}: {len(pairs)} episode(s), within {position_m:.0e} m and {levels} level(s) of the source; tasks {tasks}")
    print(f"{path.name}: {'every' if is_whole else 'NOT every'} arm, camera, field and success label is there")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="Evenly timed, with pictures and at least two episodes.")
    parser.add_argument("environment", type=Path, help="LeRobot's.")
    options = parser.parse_args()
    source, programs = data.read(options.recording), options.environment.resolve() / "bin"
    with tempfile.TemporaryDirectory() as folder:
        data.write(source, Path(folder, "ours"))
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": f"{folder}/cache", "PYTHONPATH": ""}
        training = [programs / "lerobot-train", *TRAINING.split(), *inputs_without_depth(Path(folder, "ours"))]
        for command in (training, [programs / "python", "-c", EDITS]):
            subprocess.run(command, cwd=folder, env=offline, check=True)
        compare(Path(folder, "deleted"), source.episodes[1:])
        compare(Path(folder, "parts/first"), source.episodes[:1])
        compare(Path(folder, "merged"), source.episodes)
