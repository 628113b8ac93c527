"""Named sets of settings, and laying a file over one."""

from typing import Any, Literal

import msgspec

from umilegs.configs.layers import overridden
from umilegs.configs.settings import Settings
from umilegs.errors import UserError

Recipe = Literal["quick", "full", "paper"]
MOST_ROLLOUT_SAMPLES = 2**23

RECIPES: dict[Recipe, dict[str, Any]] = {
    "quick": {},
    "full": {
        "minutes": 20,
        "motions": {"generated": 8192, "demanding_share": 0.6, "hard_share": 0.25},
        "task": {
            "episode_s": 12,
            "roughness_samples": 200e6,
            "uneven_share": 0.15,
            "terrain_share": 0.65,
            "tool_force_n": 22,
            "load_kg": 1.65,
            "drag_n": 48,
            "blocked_share": 0.12,
            "as_built_share": 0.4,
            "phone_share": 0.65,
            "short_preview_share": 0.3,
        },
        "reward": {"guidance_samples": 1e9, "fall": 80},
        "controller": {"hidden": (512, 256, 128), "rugged": True},
        "ppo": {
            "robots": 16384,
            "epochs": 3,
            "minibatches": 16,
            "critic_hidden": (512, 256, 128),
            "discount": 0.985,
            "gae_lambda": 0.92,
            "initial_std": 0.3,
            "entropy": 0.003,
            "target_kl": 0.015,
            "learning_rate": 1.5e-3,
            "learning_rate_samples": 400e6,
        },
    },
    # From the training config in UMI on Legs' repository.
    "paper": {
        "motions": {"hard_share": 0},
        "task": {"episode_s": 7, "phone_share": 0, "short_preview_share": 0},
        "reward": {"shape": "paper"},
        "controller": {
            "hidden": (128, 64, 32),
            "activation": "elu",
            "features": "paper",
            "estimator": False,
            "arm_prior": False,
            "gait_prior": False,
            "action_smoothing": 0,
        },
        "ppo": {
            "robots": 4096,
            "rollout_ticks": 24,
            "epochs": 32,
            "minibatches": 4,
            "critic_hidden": (128, 64, 32),
            "discount": 0.99,
            "gae_lambda": 0.95,
            "initial_std": 1,
            "entropy": 0.01,
            "smoothness": 0,
            "target_kl": 0.01,
            "learning_rate": 1e-2,
            "learning_rate_samples": 1e12,
            "averaging_iterations": 1,
        },
    },
}


def require_consistent(settings: Settings) -> None:
    ranges = {
        "task.motor_delay_ms": settings.task.motor_delay_ms,
        "task.floor_friction": settings.task.floor_friction,
        "motions.surface_height_m": settings.motions.surface_height_m,
    }
    for name, (least, most) in ranges.items():
        if least > most:
            raise UserError(f"{name} runs from {least} down to {most}. Give the smaller value first.")
    if settings.backend == "physx" and settings.task.terrain_share:
        raise UserError("the physx back end has no stairs or ramps. Set task.terrain_share to 0, or choose another.")
    ppo = settings.ppo
    if ppo.minibatches > ppo.robots:
        raise UserError(f"{ppo.robots} robots cannot fill {ppo.minibatches} minibatches. Lower ppo.minibatches, or add robots.")
    if ppo.robots * ppo.rollout_ticks > MOST_ROLLOUT_SAMPLES:
        raise UserError(f"a rollout holds at most {MOST_ROLLOUT_SAMPLES:,} samples. Lower ppo.robots or ppo.rollout_ticks.")


def default_recipe(device_type: str) -> Recipe:
    return "full" if device_type == "cuda" else "quick"


def recipe_settings(recipe: Recipe) -> Settings:
    return overridden(Settings(), RECIPES[recipe], f"recipe {recipe}")


def fine_tuning(recipe: Settings, parent: Settings, named: Recipe | None = None) -> Settings:
    """The recipe's sizes, with all that the parent's networks depend on, and gentler steps.

    The task and the reward are the parent's, but for what a recipe that the user has `named` says of them.
    """
    inherited = {name: msgspec.to_builtins(getattr(parent, name)) for name in ("task", "reward", "controller")}
    inherited["motions"] = {"demanding_share": parent.motions.demanding_share}
    for name in ("motions", "task", "reward"):
        inherited[name] |= RECIPES[named].get(name, {}) if named else {}
    ppo = {name: getattr(parent.ppo, name) for name in ("critic_hidden", "discount", "gae_lambda", "entropy", "smoothness")}
    return overridden(recipe, inherited | {"ppo": ppo | {"target_kl": 0.01, "learning_rate": 2e-4}}, "--from")
