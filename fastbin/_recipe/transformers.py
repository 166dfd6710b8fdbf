"""The still-image processors of transformers 5, from a model's `preprocessor_config.json`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbin._base import checks
from fastbin._base.errors import RefusedError
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.timm import uncropped, whole_length
from fastbin._steps.framing import Crop, Pad
from fastbin._steps.geometry import fixed_size
from fastbin._steps.normalize import Arithmetic, Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.step import Step

Settings = dict[str, Any]

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_COMMON: Settings = {
    **{"do_resize": True, "size": [224, 224], "default_to_square": True, "resample": 2},
    **{"do_center_crop": False, "crop_size": None, "do_pad": False, "pad_size": None, "do_convert_rgb": False},
    **{"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True, "image_mean": 0.5, "image_std": 0.5},
}
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CROPPING = {"do_center_crop": True, "crop_size": 224}
_MOBILENET = _CROPPING | {"size": {"shortest_edge": 256}, "default_to_square": False}
_CLIP = _MOBILENET | {
    "size": {"shortest_edge": 224},
    "resample": 3,
    "do_convert_rgb": True,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
# Where each processor's defaults differ from the common ones.
_PROCESSORS: dict[str, Settings] = {
    "Beit": {"resample": 3, "crop_size": 224},
    "Bit": _CLIP,
    "CLIP": _CLIP | {"use_square_size": False},
    "ConvNext": {"resample": 3, "size": {"shortest_edge": 384}, "default_to_square": False, "crop_pct": 224 / 256},
    "DeiT": _CROPPING | {"resample": 3, "size": [256, 256]},
    "Detr": _IMAGENET | {"size": None, "max_size": 1333, "do_pad": True, "pad_and_return_pixel_mask": True},
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "Segformer": _IMAGENET | {"size": [512, 512]},
    "Siglip": {"resample": 3, "do_convert_rgb": True, "default_to_square": False},
    "ViT": {},
}
# These take the setting, and do nothing with it.
_NEVER_CROP = ("Detr", "Segformer")
_NEVER_PAD = ("Beit", "ConvNext", "MobileNetV2", "Segformer")
# Older files name no processor, and then the model's type decides.
_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "CLIP": "aimv2 altclip clip git groupvit metaclip_2",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeiT": "deit",
    "Detr": "detr table-transformer",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "Segformer": "segformer upernet",
    "Siglip": "siglip",
    "ViT": "clipseg dinat ijepa swiftformer swin swinv2 trocr vit vit_mae vit_msn",
}
# They have no effect on the pixel values of one RGB image.
_OTHER_KEYS = (
    "_processor_class _valid_processor_keys data_format device disable_grouping do_convert_annotations "
    "do_reduce_labels feature_extractor_type format image_processor_type image_seq_length input_data_format "
    "processor_class reduce_labels return_tensors transformers_version"
)


def processor_recipe(stated: Settings, model: Settings, backend: str | None) -> Recipe:
    kind = _kind(stated, model)
    pillow = backend == "pil"
    defaults = _COMMON | _PROCESSORS[kind]
    for key, value in stated.items():
        if key not in defaults and key not in _OTHER_KEYS.split() and value is not None:
            raise RefusedError(f"fastbin does not know the setting {key!r} of {kind}ImageProcessor")
    settings = defaults | stated
    if kind == "Detr":
        settings |= _detr_settings(stated, settings)
    elif settings.get("use_square_size"):
        settings["size"] = [224, 224]  # Whatever the size is.
    for key in defaults:
        if key.startswith("do_") and not isinstance(settings[key], bool | None):
            raise RefusedError(f"{key} is {settings[key]!r}", "it must be true or false")
    steps = list(_resizing(kind, settings, pillow)) if settings["do_resize"] else []
    if settings["do_center_crop"] and kind not in _NEVER_CROP:
        steps.append(_crop(_box(settings, "crop_size"), steps, pillow))
    values = list((_pillow_values if pillow else _torchvision_values)(*_scaling(settings)))
    padded = settings["do_pad"] and settings["pad_size"] is not None and kind not in _NEVER_PAD
    padding = [Pad(**_box(settings, "pad_size"))] if padded else []
    decoder = "pillow-on-white" if settings["do_convert_rgb"] else "pillow"
    return Recipe(steps=[*steps, *values, *padding], decoder=decoder, dtype="float32" if values else "uint8")


def _kind(stated: Settings, model: Settings) -> str:
    if "ImageProcessor" in str(model.get("auto_map")) or stated.get("auto_map"):
        raise RefusedError("its processor is custom code (auto_map), which --model does not run")
    name = (
        stated.get("image_processor_type") or stated.get("feature_extractor_type") or model.get("image_processor_type")
    )
    if name:
        kind = str(name).removesuffix("Fast").removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
    elif not model.get("model_type"):
        raise RefusedError("it names no image_processor_type, and no config.json beside it has a model_type")
    else:
        kind = next((kind for kind, types in _MODEL_TYPES.items() if model["model_type"] in types.split()), "")
    if kind not in _PROCESSORS:
        unknown = name or f"of the model type {model['model_type']!r}"
        raise RefusedError(f"fastbin does not know the processor {unknown}", f"it reads {', '.join(_PROCESSORS)}")
    return kind


def _detr_settings(stated: Settings, settings: Settings) -> Settings:
    size = settings["size"]
    if size is None or isinstance(size, int):
        size = {"shortest_edge": size or 800, "longest_edge": settings["max_size"] if size else 1333}
    return {"size": size, "do_pad": stated.get("do_pad", settings["pad_and_return_pixel_mask"])}


def _lengths(size: Any, key: str, square: bool = True) -> dict[str, int]:
    if isinstance(size, list) and len(size) == 2:
        size = {"height": size[0], "width": size[1]}
    elif not isinstance(size, dict):
        size = dict.fromkeys(("height", "width") if square else ("shortest_edge",), size)
    return {name: whole_length(f"{key}'s {name}", value) for name, value in size.items() if value is not None}


def _box(settings: Settings, key: str) -> dict[str, Any]:
    box = _lengths(settings[key], key)
    if box.keys() != {"height", "width"}:
        raise RefusedError(f"{key} is {settings[key]!r}", "it must be a height and a width")
    return box


def _resizing(kind: str, settings: Settings, pillow: bool) -> Iterator[Step]:
    number = settings["resample"]
    # torch's nearest works in float32, so it is not always Pillow's.
    if type(number) not in (int, float) or number not in _FILTERS or not (pillow or number):
        raise RefusedError(f"resample is {number!r}", "fastbin has 1 to 3, and with the pil backend also 0")
    resampler = f"{'pillow' if pillow else 'torchvision'}-{_FILTERS[number]}"
    size = _lengths(settings["size"], "size", bool(settings["default_to_square"]))
    keys = sorted(size)
    side = size.get("shortest_edge", 0)
    if kind == "ConvNext" and 0 < side < 384:
        resize = Resize(resampler=resampler, mode="short-side", side=uncropped(side, settings["crop_pct"], "crop_pct"))
        yield from (resize, _crop({"width": side, "height": side}, [resize], pillow))
    elif kind == "ConvNext" and side:
        yield Resize(resampler=resampler, width=side, height=side)
    elif keys == ["shortest_edge"] and kind != "Detr":
        yield Resize(resampler=resampler, mode="short-side", side=side)
    elif keys == ["longest_edge", "shortest_edge"]:
        yield _between_edges(side, size["longest_edge"], resampler)
    elif keys == ["max_height", "max_width"] and kind != "ConvNext":
        yield Resize(resampler=resampler, mode="fit", width=size["max_width"], height=size["max_height"])
    elif keys == ["height", "width"] and kind != "ConvNext":
        yield Resize(resampler=resampler, width=size["width"], height=size["height"])
    else:
        raise RefusedError(f"size is {settings['size']!r}, which {kind}ImageProcessor does not take")


def _between_edges(shortest: int, longest: int, resampler: str) -> Resize:
    """DETR's rule. The long side comes from the short one before that is rounded."""
    side = f"({longest} * short / long if long / short * {shortest} > {longest} else {shortest})"
    width, height = (
        f"{this} if short == round{side} else round{side} if {is_short} else trunc({side} * {this} / {other})"
        for this, other, is_short in (("w", "h", "w < h"), ("h", "w", "h <= w"))
    )
    return Resize(resampler=resampler, width=width, height=height)


def _crop(box: dict[str, Any], before: list[Any], pillow: bool) -> Crop:
    side = before[-1].side if before and isinstance(before[-1], Resize) else 0
    width, height = fixed_size(before) or (side, side)
    if pillow and (width < box["width"] or height < box["height"]):  # It puts an odd gap's extra pixel first.
        return Crop(**box, left=f"(w - {box['width']}) // 2", top=f"(h - {box['height']}) // 2")
    return Crop(**box, rounding="down")


def _scaling(settings: Settings) -> tuple[float | None, dict[str, Any]]:
    """The factor, and the mean and std, of those that are asked for."""
    factor = settings["rescale_factor"] if settings["do_rescale"] else None
    moments = {key: f"image_{key}" for key in ("mean", "std") if settings["do_normalize"]}
    kinds = (float, int) if moments else (float,)  # Alone, a whole factor would multiply bytes as bytes.
    if settings["do_rescale"] and not (type(factor) in kinds and 1e-12 < settings["rescale_factor"] < 1e12):
        raise RefusedError(f"rescale_factor is {factor!r}", "it must be a fraction above 0")
    return factor, {key: checks.per_channel(name, settings[name]) for key, name in moments.items()}


def _torchvision_values(factor: float | None, moments: dict[str, Any]) -> Iterator[Step]:
    if moments and factor:  # It folds the factor into the mean and std, in float32.
        with np.errstate(over="ignore"):
            folded = {key: np.array(v, np.float32) * np.float32(1 / factor) for key, v in moments.items()}
        moments = {key: [float(str(number)) for number in numbers] for key, numbers in folded.items()}
    if moments:
        yield Normalize(form="plain", **moments)
    elif factor:
        yield Normalize(form="unit-v2") if factor == 1 / 255 else Arithmetic(operation="multiply", value=factor)


def _pillow_values(factor: float | None, moments: dict[str, Any]) -> Iterator[Step]:
    if factor == 1 / 255:  # For every byte, its product in float64 rounds to the quotient in float32.
        yield Normalize(**moments)
        return
    if factor:
        yield Arithmetic(operation="multiply", value=factor, precision="float64")
    if moments:
        yield Normalize(form="plain", **moments)
