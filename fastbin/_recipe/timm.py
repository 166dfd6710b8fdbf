"""timm's evaluation transform, from the `config.json` of a model."""

import math
from collections.abc import Sequence
from typing import Any

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import Recipe
from fastbin._steps.framing import Crop
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.step import Step

_DEFAULTS = {
    "input_size": [3, 224, 224],
    "interpolation": "bicubic",
    "crop_pct": 0.875,
    "crop_mode": "center",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
# They describe the weights and the head, or sizes that the evaluation transform does not take by default.
_OTHER_KEYS = (
    "architecture classifier custom_load description file first_conv fixed_input_size hf_hub_filename hf_hub_id "
    "label_descriptions label_names label_offset labels license min_input_size notes num_classes num_features "
    "origin_url paper_ids paper_name pool_size source state_dict tag test_crop_pct test_input_size test_pool_size url"
)


def is_timm_config(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config or {"architecture", "input_size"} <= config.keys()


def timm_recipe(config: dict[str, Any]) -> Recipe:
    stated = config.get("pretrained_cfg", config)
    arguments = config.get("model_args") or {}
    if not isinstance(stated, dict) or not isinstance(arguments, dict):
        raise RefusedError("pretrained_cfg and model_args must be JSON objects")
    if unknown := sorted(stated.keys() - _DEFAULTS.keys() - set(_OTHER_KEYS.split())):
        raise RefusedError(f"fastbin does not know the setting {unknown[0]!r}")
    settings: dict[str, Any] = {key: stated.get(key) or default for key, default in _DEFAULTS.items()}
    channels, height, width = _input_size(settings["input_size"], stated.get("fixed_input_size"), arguments)
    checks.choice("interpolation", settings["interpolation"], ("bicubic", "bilinear", "lanczos", "nearest"))
    checks.choice("crop_mode", mode := settings["crop_mode"], ("center", "squash", "border"))
    resampler = f"pillow-{settings['interpolation']}"
    mean = checks.per_channel("mean", settings["mean"])
    box = [uncropped(side, settings["crop_pct"], "crop_pct") for side in (height, width)]
    if mode == "squash":
        resize = Resize(resampler=resampler, height=box[0], width=box[1])
    elif mode == "center" and box[0] == box[1]:
        resize = Resize(resampler=resampler, mode="short-side", side=box[0])
    else:
        resize = keeping_ratio(box, float(mode == "border"), resampler)
    fill = [round(255 * min(max(level, -1), 2)) for level in mean] if mode == "border" else ()
    steps: list[Step] = [resize, Crop(width=width, height=height, fill=fill), Normalize(mean=mean, std=settings["std"])]
    return Recipe(steps=[Grey(), *steps] if channels == 1 else steps)


def _input_size(size: Any, fixed: Any, arguments: dict[str, Any]) -> list[int]:
    """A fine-tuned model's arguments overrule the size of the weights that it began with."""
    if isinstance(size, list) and len(size) == 3:
        flexible = arguments.get("dynamic_img_size") or arguments.get("use_naflex")
        sides = fixed and not flexible and arguments.get("strict_img_size") is not False and arguments.get("img_size")
        sides = size[1:] if not sides else sides if isinstance(sides, list) else [sides, sides]
        size = [arguments.get("in_chans") or size[0], *sides]
    if not isinstance(size, list) or len(size) != 3 or size[0] not in (1, 3):
        raise RefusedError(f"input_size is {size!r}", "it must be 1 or 3 channels, a height and a width")
    return [whole_length("input_size", side) for side in size]


def whole_length(key: str, value: Any) -> int:
    """JSON has one kind of number, and some tools write 224 as 224.0."""
    return checks.length(key, int(value) if isinstance(value, float) and value.is_integer() else value)


def uncropped(side: int, share: Any, key: str) -> int:
    """The side of which `side` is that share."""
    if type(share) not in (int, float) or not 0.01 <= share <= 100:
        raise RefusedError(f"{key} is {share!r}", "it must be a number from 0.01 to 100")
    return math.floor(side / share)


def keeping_ratio(box: Sequence[int], longest: float, resampler: str) -> Resize:
    """timm's ResizeKeepRatio. The image covers the box (height, width) if `longest` is 0, and fits it if that is 1."""
    least, most = (f"{extreme}(h / {box[0]}, w / {box[1]})" for extreme in ("min", "max"))
    ratio = {0.0: least, 1.0: most}.get(longest, f"({most} * {longest!r} + {least} * {1 - longest!r})")
    return Resize(resampler=resampler, width=f"round(w / {ratio})", height=f"round(h / {ratio})")
