"""Any other model: one of torchvision's by name, or whatever a user's function builds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torchvision
from torch import nn

import fastbin
from fastbin._errors import RefusedError
from fastbin._user_code import import_object
from fastbin.export._checkpoint import read_checkpoint
from fastbin.export._describe import error_text, shape_text
from fastbin.export._plan import ExportPlan

# What torch's tracing exporter can write.
OPSETS = range(7, 21)


def plan_custom(
    name: str,
    *,
    weight_path: Path | None = None,
    batch_size: int | None = None,
    input_shape: tuple[int, ...] | None = None,
    preset: str | None = None,
    input_size: int | None = None,
    input_name: str = "input",
    output_names: Sequence[str] | None = None,
    opset: int = 13,
    dynamic_batch: bool = False,
) -> ExportPlan:
    if ":" not in name:
        _require_torchvision_name(name)
    if opset not in OPSETS:
        raise RefusedError(f"--opset {opset} cannot be written. Give one from {OPSETS[0]} to {OPSETS[-1]}")
    input_shape, input_dtype = _input_tensor(input_shape, preset, input_size, batch_size)
    model = _call_factory(name, weight_path) if ":" in name else _build_torchvision(name, weight_path)
    recipe_flags = ("--preset", preset) if preset else ("--transform", "MODULE:NAME")
    size_flag = ("--size", str(input_size)) if input_size else ()
    return ExportPlan(
        model=model.cpu().eval(),
        input_name=input_name,
        input_shape=input_shape,
        input_dtype=input_dtype,
        output_names=tuple(output_names) if output_names else None,
        opset=opset,
        batch_axis="batch_size" if dynamic_batch else None,
        input_command=("fastbin", "convert", "IMAGES", "bins", *recipe_flags, *size_flag),
        notes=() if weight_path else (f"No --weight_path: exporting the weights that {name} sets itself",),
    )


def _input_tensor(
    shape: tuple[int, ...] | None, preset: str | None, size: int | None, batch_size: int | None
) -> tuple[tuple[int, ...], str]:
    if shape and batch_size and batch_size != shape[0]:
        raise RefusedError(f"--batch_size is {batch_size} but --input_shape starts with {shape[0]}. Drop one")
    if preset is None:
        if size:
            raise RefusedError("--input_size resizes a --preset. Give one, or put the size in --input_shape")
        if shape is None:
            raise RefusedError("the input's shape is unknown. Give --input_shape 1,3,224,224 or a --preset")
        return shape, "float32"
    recipe = fastbin.preset(preset, size=size)
    if recipe.shape is None:
        if shape is None:
            raise RefusedError(f"preset {preset} keeps each image's size. Give --input_shape as well")
        return shape, recipe.dtype
    if shape and shape[1:] != tuple(recipe.shape):
        raise RefusedError(
            f"--input_shape is {shape_text(shape)} but preset {preset} makes samples of "
            f"{shape_text(recipe.shape)}. Drop --input_shape, or resize the preset with --input_size"
        )
    return shape or (batch_size or 1, *recipe.shape), recipe.dtype


def _require_torchvision_name(name: str) -> None:
    models = torchvision.models
    known = models.list_models(models) + models.list_models(models.segmentation)
    if name in known:
        return
    # Detectors, for one, are built differently with and without their published weights.
    if name in models.list_models():
        raise RefusedError(
            f"only torchvision's classifiers and segmenters are built by name, and {name} is neither. "
            "Build it in a function of your own and give MODULE:FACTORY"
        )
    near = get_close_matches(name.lower(), ["retinamask", "pamtri", "bit", "facenet", *known])
    raise RefusedError(
        f"there is no model {name!r}. Give retinamask, pamtri, bit, facenet, a torchvision model's name "
        f"or MODULE:FACTORY{'. Did you mean ' + ' or '.join(near) + '?' if near else ''}"
    )


def _build_torchvision(name: str, weight_path: Path | None) -> nn.Module:
    if weight_path is None:
        raise RefusedError(f"{name} needs its weights. Give the checkpoint file with --weight_path")
    checkpoint = read_checkpoint(weight_path)
    # torchvision's published DenseNets still spell `norm1` as `norm.1`.
    old_spelling = re.compile(r"(denselayer\d+\.(?:norm|conv))\.(?=[12]\.)")
    tensors = {old_spelling.sub(r"\1", key): tensor for key, tensor in checkpoint.tensors.items()}
    options: dict[str, Any] = {}
    if name in torchvision.models.list_models(torchvision.models.segmentation):
        has_auxiliary = any(key.startswith("aux_classifier.") for key in tensors)
        options = {"weights_backbone": None, "aux_loss": has_auxiliary}
    elif name in ("googlenet", "inception_v3"):
        has_auxiliary = any(key.lower().startswith("aux") for key in tensors)
        options = {"init_weights": False, "aux_logits": has_auxiliary}
    model = torchvision.models.get_model(name, **options)
    last_key, last = list(model.state_dict().items())[-1]
    if (classes := checkpoint.size(last_key, default=len(last))) != len(last):
        model = torchvision.models.get_model(name, num_classes=classes, **options)
    replace(checkpoint, tensors=tensors).load_into(model, name)
    return model


def _call_factory(reference: str, weight_path: Path | None) -> nn.Module:
    checkpoint = read_checkpoint(weight_path) if weight_path else None
    factory = import_object(reference)
    try:
        model = factory if isinstance(factory, nn.Module) else factory()
    except Exception as error:
        raise RefusedError(
            f"{reference}() failed ({error_text(error)}). It must build the model without arguments"
        ) from error
    if not isinstance(model, nn.Module):
        raise RefusedError(f"{reference}() returned {type(model).__name__}. It must return a torch.nn.Module")
    if checkpoint:
        checkpoint.load_into(model, reference)
    return model
