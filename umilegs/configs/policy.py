"""What a diffusion policy is made of, and how it is trained."""

from typing import Annotated, Literal

from msgspec import Meta

from umilegs.configs.settings import Count, Layers, Positive, Section, Seed, Share, about

CAMERA, KEYPOINTS = "camera0_rgb", "keypoints"
Size = Annotated[int, Meta(ge=1, le=4096)]
Encoder = Annotated[str, Meta(title="NAME", pattern=r"^[\w.]+$")]  # No prefix, which would make timm fetch a config
Prediction = Literal["epsilon", "sample"]


class Series(Section, frozen=True):
    """`steps` values, `step_s` apart, each of `shape`."""

    steps: Annotated[int, Meta(ge=1, le=256)]
    step_s: Annotated[float, Meta(gt=0, le=2)]
    shape: Annotated[tuple[Size, ...], Meta(min_length=1, max_length=3)]


class PolicyShape(Section, frozen=True):
    """Stored with the weights. The defaults are UMI's."""

    inputs: Annotated[dict[Annotated[str, Meta(pattern=r"^\w+$")], Series], Meta(min_length=1, max_length=32)]
    actions: Series
    pose_form: Literal["relative", "rel", "abs"] = "relative"
    encoder: Encoder = "vit_base_patch16_clip_224.openai"
    crop: Annotated[float, Meta(ge=0.5, le=1)] = 0.95
    mask: Literal["none", "gripper", "gripper-and-mirrors"] = "gripper"
    widths: Annotated[Layers, Meta(max_length=6)] = (256, 512, 1024)
    step_features: Annotated[int, Meta(ge=4, le=4096, multiple_of=2)] = 128
    kernel: Annotated[int, Meta(ge=1, le=15)] = 5
    groups: Size = 8
    noise_levels: Size = 50
    denoising_steps: Size = 16
    schedule: Literal["squaredcos_cap_v2", "linear", "scaled_linear"] = "squaredcos_cap_v2"
    betas: tuple[Share, Share] = (1e-4, 0.02)
    prediction: Prediction = "epsilon"
    clips: bool = True
    spacing: Literal["leading", "trailing"] = "leading"
    sketch_width: Annotated[int, Meta(ge=0, le=4096)] = 0
    """Of an MLP that sketches the chunk from the observation, for the U-Net to correct. UMI's have none."""


class PolicySettings(Section, frozen=True):
    steps: Annotated[int, Meta(ge=1), about("Gradient steps. The learning rate falls to zero over them.")] = 100_000
    batch: Annotated[Count, about("Frames a step, in each process.")] = 64
    learning_rate: Annotated[Positive, about("The peak. A pretrained encoder gets a tenth of it.")] = 3e-4
    encoder: Annotated[
        Encoder, about("A timm model, or `keypoints`, a tiny one of ours. A ViT gives its class token, others their last map.")
    ] = "vit_base_patch16_clip_224.openai"
    pretrained: Annotated[bool, about("Download the encoder's weights.")] = True
    augment: Annotated[bool, about("Crop and recolour pictures at random. It slows learning, but a real camera needs it.")] = True
    pixels: Annotated[int, Meta(ge=32, le=1024), about("Side of the picture that it sees.")] = 224
    mask: Annotated[Literal["none", "gripper", "gripper-and-mirrors"], about("What is blacked out, as it is in the data.")] = (
        "gripper"
    )
    pictures: Annotated[int, Meta(ge=1, le=8), about("Pictures that it sees, 50 ms apart.")] = 2
    poses: Annotated[int, Meta(ge=1, le=8), about("Poses that it sees, 50 ms apart.")] = 2
    chunk: Annotated[int, Meta(ge=16, le=64, multiple_of=16), about("Actions in a chunk, 50 ms apart: 16, 32 or 64.")] = 16
    widths: Annotated[Layers, about("The U-Net's channels at each level, each a multiple of 8.")] = (256, 512, 1024)
    prediction: Annotated[Prediction, about("The noise, as UMI's do, or the clean chunk, which learns sooner.")] = "epsilon"
    denoising_steps: Annotated[int, Meta(ge=1, le=50), about("Of DDIM.")] = 16
    skip_failed: Annotated[bool, about("Leave out episodes that are labelled as failed.")] = True
    held_out: Annotated[float, Meta(ge=0, le=0.5), about("Share of the episodes kept for validation.")] = 0.05
    checkpoint_seconds: Annotated[Positive, about("Time between checkpoints, each with a validation.")] = 120.0
    seed: Annotated[Seed, about("Picks the weights, the split and the batches.")] = 0
    device: Annotated[Literal["auto", "cpu", "cuda"], about("On a GPU it trains in bfloat16.")] = "auto"

    @property
    def has_pretrained_encoder(self) -> bool:
        return self.pretrained and self.encoder != KEYPOINTS


POLICY_RECIPES: dict[str, dict[str, object]] = {
    "umi": {},
    "small": {
        "encoder": KEYPOINTS,
        "augment": False,
        "pixels": 96,
        "mask": "none",
        "pictures": 1,
        "chunk": 32,
        "widths": (16, 32),
        "prediction": "sample",
        "denoising_steps": 4,
        "batch": 48,
        "learning_rate": 3e-3,
        "steps": 7000,
    },
}
