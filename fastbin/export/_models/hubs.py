"""Models of timm and of transformers, by name or from a folder. Only those libraries' own code runs."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from fastbin._base.errors import RefusedError, error_text, missing_extra
from fastbin.export._checkpoint import Checkpoint, read_checkpoint
from fastbin.export._describe import indented_list
from fastbin.export._models.network import Network
from fastbin.export._plan import Input
from fastbin.export._weight_files import require_safe_torch


@contextmanager
def _loading(reference: str) -> Iterator[None]:
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:  # The hub's client and both libraries each have errors of their own.
        if "trust_remote_code" in str(error):
            raise RefusedError(
                f"{reference} has custom code, and fastbin runs no remote code",
                "If you trust it, build the model in a function and give MODULE:FACTORY",
            ) from error
        raise RefusedError(
            f"{reference} cannot be loaded ({error_text(error)})",
            "Check the name. On a host with no internet, "
            "give a folder that `hf download NAME --local-dir FOLDER` wrote on another machine",
        ) from error


def load_timm(name: str, weight_path: Path | None, state_dict: str | None) -> Network:
    try:
        import timm
    except ImportError as error:
        raise missing_extra("models", error) from error
    if weight_path is None:
        require_safe_torch()
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    source = "local-dir:" if os.path.isfile(f"{name}/config.json") else "hf-hub:" if "/" in name else ""
    notes: tuple[str, ...] = ()
    with _loading(f"timm:{name}"):
        model = timm.create_model(source + name, pretrained=weight_path is None, exportable=True)
        if weight_path:
            checkpoint = read_checkpoint(weight_path, model, state_dict, resizable=True)
            heads = model.pretrained_cfg.get("classifier") or ""
            head = heads if isinstance(heads, str) else heads[0]
            if (classes := checkpoint.size(f"{head}.weight", default=model.num_classes)) != model.num_classes:
                model = timm.create_model(source + name, num_classes=classes, exportable=True)
            checkpoint.load_into(model, f"timm:{name}")
            notes = checkpoint.notes
        shape = timm.data.resolve_model_data_config(model)["input_size"]
    published = name if source else model.pretrained_cfg.get("hf_hub_id") or name
    outputs = ("logits" if model.num_classes else "features",)
    return Network(model, (Input("input", (1, *shape)),), outputs, ("--model", published), notes)


class _Positional(nn.Module):
    """A transformers model that takes its inputs in order and returns a tuple."""

    def __init__(self, model: nn.Module, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.outputs = outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=False)), return_dict=True)
        return tuple(result[name] for name in self.outputs)


def load_transformers(
    name: str, weight_path: Path | None, state_dict: str | None, shape: tuple[int, ...] | None
) -> Network:
    """`shape` is the user's, for a model that comes without its preprocessing."""
    try:
        import transformers
    except ImportError as error:
        raise missing_extra("models", error) from error
    reference = f"hf:{name}"
    notes: tuple[str, ...] = ()
    # Eager attention needs no more than opset 13.
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    with _loading(reference):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        model_class = _model_class(transformers, config, reference)
        if weight_path:
            model = model_class._from_config(config, **options)
            checkpoint = read_checkpoint(weight_path, model, state_dict)
            model = _with_weights(model, checkpoint, reference, options)
            notes = checkpoint.notes
        else:
            model, loaded = model_class.from_pretrained(name, config=config, output_loading_info=True, **options)
            if missing := sorted(loaded["missing_keys"]):
                raise RefusedError(
                    f"{reference} lacks weights of {model_class.__name__}, which would be random",
                    f"Give a whole model\n{indented_list('missing keys', missing)}",
                )
        inputs = _processor_inputs(transformers, name, model) or _configured_input(config, shape, reference)
    outputs = _output_names(model.eval(), inputs, reference)
    return Network(_Positional(model, [one.name for one in inputs], outputs), inputs, outputs, ("--model", name), notes)


def _with_weights(model: Any, checkpoint: Checkpoint, reference: str, options: dict[str, Any]) -> nn.Module:
    """The files that transformers saves have other keys than its modules, and only its own loader knows how."""
    try:
        checkpoint.load_into(model, reference)
    except RefusedError as misfit:
        try:
            model, loaded = type(model).from_pretrained(
                None, config=model.config, state_dict=dict(checkpoint.tensors), output_loading_info=True, **options
            )
        except RuntimeError:  # Tensors of other shapes.
            raise misfit from None
        if any(loaded.values()):
            raise
    return model


def _model_class(transformers: Any, config: Any, reference: str) -> Any:
    named = (config.architectures or [None])[0]
    found = getattr(transformers, named, None) if named else transformers.MODEL_MAPPING[type(config)]
    if not (isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)):
        raise RefusedError(
            f"{reference} is a {named}, which transformers {transformers.__version__} does not have, and fastbin runs "
            "no remote code",
            "Upgrade transformers, or build the model in a function and give MODULE:FACTORY",
        )
    model_class: Any = found
    if model_class.main_input_name != "pixel_values":
        raise RefusedError(
            f"{reference} takes {model_class.main_input_name}, not images",
            "Build it in a function, and give MODULE:FACTORY with an --input_shape for each input",
        )
    return model_class


def _processor_inputs(transformers: Any, name: str, model: nn.Module) -> tuple[Input, ...]:
    """What the model's own preprocessing makes. Where that follows the image's proportions, the sides stay open."""
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        return ()
    square, wide = (processor(Image.new("RGB", (width, 480)), return_tensors="pt") for width in (480, 640))
    taken = inspect.signature(model.forward).parameters
    return tuple(
        Input(key, tuple(tensor.shape), str(tensor.numpy().dtype), open_sides=tensor.shape != wide[key].shape)
        for key, tensor in sorted(square.items(), key=lambda item: item[0] != "pixel_values")
        if key in taken
    )


def _configured_input(config: Any, shape: tuple[int, ...] | None, reference: str) -> tuple[Input, ...]:
    if shape is None:
        if not (size := getattr(config, "image_size", None)):
            raise RefusedError(f"{reference} does not state its input's size", "Give --input_shape 1,3,224,224")
        shape = (1, getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size))
    return (Input("pixel_values", (1, *shape[1:])),)


def _output_names(model: nn.Module, inputs: Sequence[Input], reference: str) -> tuple[str, ...]:
    tensors = {one.name: torch.ones(one.shape, dtype=getattr(torch, one.dtype)) for one in inputs}
    try:
        with torch.no_grad():
            result = model(**tensors, return_dict=True)
    except Exception as error:
        raise RefusedError(
            f"{reference} does not run on {' and '.join(tensors)} alone ({error_text(error)})",
            "Wrap it in a module of your own and give MODULE:FACTORY",
        ) from error
    names = [name for name, value in result.items() if isinstance(value, torch.Tensor)]
    # Beside a head's results, hidden states only fill the disk.
    has_head = any("logits" in name for name in names)
    return tuple(name for name in names if not (has_head and "hidden_state" in name))
