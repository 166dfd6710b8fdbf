"""Any other model: torchvision's, timm's or transformers' by name, or whatever a user's function builds."""

import copy
import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import torchvision
from torch import Tensor, nn

from fastbin._base.errors import RefusedError, error_text
from fastbin._base.user_code import import_object
from fastbin._recipe.model_files import from_model
from fastbin._recipe.recipe import Recipe
from fastbin.export._checkpoint import read_checkpoint
from fastbin.export._exporters import check_opset
from fastbin.export._models.feeding import feeding_of, makes
from fastbin.export._models.hubs import load_timm, load_transformers
from fastbin.export._models.interface import InputFlags
from fastbin.export._models.network import Network
from fastbin.export._plan import ExportPlan

_RESCALING = ("googlenet", "inception_v3")


def plan_custom(
    name: str | nn.Module,
    *,
    weight_path: Path | None = None,
    state_dict: str | None = None,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    transform_input: bool | None = None,
    **input_flags: Any,
) -> ExportPlan:
    source, colon, rest = name.partition(":") if isinstance(name, str) else ("", "", "")
    if isinstance(name, str) and not colon:
        _require_torchvision_name(name)
    _check_transform_input(name, transform_input)
    check_opset(opset)
    flags = InputFlags(**input_flags)
    stated = flags.stated_inputs()
    # A module of the user's own may have one of these names.
    is_hub = source in ("timm", "hf") and not os.path.isfile(f"{source}.py")
    if is_hub and source == "timm":
        network = load_timm(rest, weight_path, state_dict)
    elif is_hub:
        network = load_transformers(rest, weight_path, state_dict, stated[0].shape if stated else None)
    elif not stated:
        raise RefusedError(
            "the input's shape is unknown", "Give --input_shape 1,3,224,224 or a --preset, --recipe or --model"
        )
    elif isinstance(name, nn.Module):
        # A copy, since exporting moves a model to the CPU and takes it out of training.
        network = _with_weights(_copied(name), type(name).__name__, weight_path, state_dict, ())
    elif colon:
        network = _call_factory(name, weight_path, state_dict)
    else:
        network = _build_torchvision(name, weight_path, state_dict, transform_input)
    inputs = flags.settle(stated, network.inputs)
    recipe = flags.named_recipe or _own_recipe(network)
    feeding = feeding_of(network, inputs, recipe, flags.recipe_flags)
    return ExportPlan(
        model=network.model.cpu().eval(),
        inputs=inputs,
        output_names=tuple(output_names) if output_names else network.output_names,
        opset=opset,
        feeding=feeding,
        recipe=recipe if makes(recipe, inputs[0]) else None,
        notes=(*network.notes, *feeding.notes),
    )


def _check_transform_input(name: str | nn.Module, transform_input: bool | None) -> None:
    if name not in _RESCALING and transform_input is not None:
        raise RefusedError(f"only {' and '.join(_RESCALING)} take --transform_input", "Leave that out")
    if name in _RESCALING and transform_input is None:
        raise RefusedError(
            f"a checkpoint of {name} does not say whether the network first rescales its input",
            "Add --transform_input True for torchvision's published weights, and for those tuned from them, with "
            "inputs normalised by ImageNet's mean and std. Add --transform_input False for weights that were trained "
            "from scratch, or for the published ones with inputs normalised by a mean and std of 0.5",
        )


def _own_recipe(network: Network) -> Recipe | None:
    """The preprocessing that a model of timm or transformers publishes, if fastbin can reproduce it."""
    try:
        return from_model(network.recipe_flags[1]) if network.recipe_flags[0] == "--model" else None
    except RefusedError:
        return None


def _require_torchvision_name(name: str) -> None:
    models = torchvision.models
    known = models.list_models(models) + models.list_models(models.segmentation)
    if name in known:
        return
    # Detectors, for one, are built differently with and without their published weights.
    if name in models.list_models():
        raise RefusedError(
            f"only torchvision's classifiers and segmenters are built by name, and {name} is neither",
            "Build it in a function of your own and give MODULE:FACTORY",
        )
    near = get_close_matches(name.lower(), ["retinamask", "pamtri", "bit", "facenet", *known])
    raise RefusedError(
        f"there is no model {name!r}",
        "Give retinamask, pamtri, bit, facenet, a torchvision model's name, "
        f"timm:NAME, hf:NAME or MODULE:FACTORY{'. Did you mean ' + ' or '.join(near) + '?' if near else ''}",
    )


def _build_torchvision(
    name: str, weight_path: Path | None, state_dict: str | None, transform_input: bool | None
) -> Network:
    if weight_path is None:
        raise RefusedError(f"{name} needs its weights", "Give the checkpoint file with --weight_path")
    options: dict[str, Any] = {}
    auxiliary = None
    if name in torchvision.models.list_models(torchvision.models.segmentation):
        options = {"weights_backbone": None, "aux_loss": False}
        auxiliary = "aux_loss"
    elif name in _RESCALING:
        options = {"init_weights": False, "aux_logits": False, "transform_input": transform_input}
        auxiliary = "aux_logits"
    model = torchvision.models.get_model(name, **options)
    checkpoint = read_checkpoint(weight_path, model, state_dict, resizable=True)
    changes: dict[str, Any] = {}
    if auxiliary and any(key.lower().startswith("aux") for key in checkpoint.tensors):
        changes[auxiliary] = True
    last_key, last = list(model.state_dict().items())[-1]
    if (classes := checkpoint.size(last_key, default=len(last))) != len(last):
        changes["num_classes"] = classes
    if changes:
        model = torchvision.models.get_model(name, **options | changes)
    checkpoint.load_into(model, name)
    return Network(model, notes=checkpoint.notes)


def _call_factory(reference: str, weight_path: Path | None, state_dict: str | None) -> Network:
    factory = import_object(reference)
    try:
        model = factory if isinstance(factory, nn.Module) else factory()
    except (Exception, SystemExit) as error:  # A training script's own argument parser exits, for one.
        raise RefusedError(
            f"{reference}() failed ({error_text(error)})", "It must build the model without arguments, and return it"
        ) from error
    if not isinstance(model, nn.Module):
        raise RefusedError(f"{reference}() returned {type(model).__name__}", "It must return a torch.nn.Module")
    note = f"No --weight_path: exporting the weights that {reference} sets itself"
    return _with_weights(model, reference, weight_path, state_dict, (note,))


def _copied(model: nn.Module) -> nn.Module:
    # deepcopy refuses a tensor that was computed from parameters, as weight_norm keeps one.
    held = (value for module in model.modules() for value in vars(module).values() if isinstance(value, Tensor))
    try:
        return copy.deepcopy(model, {id(tensor): tensor.detach() for tensor in held if not tensor.is_leaf})
    except Exception as error:
        raise RefusedError(
            f"{type(model).__name__} cannot be copied ({error_text(error)})",
            "Build it in a function of your own and give MODULE:FACTORY",
        ) from error


def _with_weights(
    model: nn.Module, reference: str, weight_path: Path | None, state_dict: str | None, notes_without: tuple[str, ...]
) -> Network:
    if weight_path is None:
        return Network(model, notes=notes_without)
    checkpoint = read_checkpoint(weight_path, model, state_dict)
    checkpoint.load_into(model, reference)
    return Network(model, notes=checkpoint.notes)
