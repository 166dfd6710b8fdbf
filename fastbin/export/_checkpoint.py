"""Chooses the weights in a checkpoint that fit a model, and loads them strictly."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import torch

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin.export._describe import indented_list
from fastbin.export._state_dicts import Candidate, Tensors, candidates
from fastbin.export._weight_files import RESAVE, read_weight_file


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: Tensors
    #: What was chosen, unless the file is just the model's state dict.
    notes: tuple[str, ...]

    def size(self, key: str, *, axis: int = 0, default: int) -> int:
        """One axis of a stored tensor. With the default, a bad key is left for `load_into` to list."""
        tensor = self.tensors.get(key)
        return tensor.shape[axis] if tensor is not None and tensor.ndim > axis and tensor.numel() else default

    def load_into(self, model: torch.nn.Module, name: str, *, advice: str = "") -> None:
        wanted = _model_tensors(model)
        stored = self.tensors
        problems = {
            "missing": [key for key in wanted if key not in stored and _is_needed(key)],
            "extra": [key for key in stored if key not in wanted],
            "misshapen": [
                f"{key}: {show_shape(stored[key].shape)} in the file, {show_shape(tensor.shape)} in the model"
                for key, tensor in wanted.items()
                if key in stored and stored[key].shape != tensor.shape
            ],
        }
        lists = [indented_list(f"{kind} keys", keys) for kind, keys in problems.items() if keys]
        if lists:
            advice = advice or "Give a checkpoint that was trained with this model."
            raise RefusedError("\n".join([f"{self.path} does not fit {name}. {advice}", *lists]))
        model.load_state_dict({**model.state_dict(), **stored})


def read_checkpoint(
    path: Path, model: torch.nn.Module, label: str | None = None, *, resizable: bool = False
) -> Checkpoint:
    """The weights that fit `model` best, from those that `label` leads to. `load_into` lists what still differs.

    A `resizable` model is built again to the sizes of the weights, so only its keys count.
    """
    wanted = _model_tensors(model)
    found = list(candidates(read_weight_file(path), wanted))
    if not found:
        raise RefusedError(f"{path} holds no state dict. {RESAVE}")

    def fit(candidate: Candidate) -> tuple[int, int, int]:
        shared = [key for key in candidate.tensors if key in wanted and _is_needed(key)]
        alike = 0 if resizable else sum(candidate.tensors[key].shape == wanted[key].shape for key in shared)
        # With nothing in common, the largest is the one to describe.
        extra = len(candidate.tensors.keys() - wanted.keys())
        return len(shared), -extra if shared else extra, alike

    if label is not None:
        found = _labelled(path, sorted(found, key=fit, reverse=True), label)
    chosen = max(found, key=fit)
    best = fit(chosen)
    rivals = [one for one in found if fit(one) == best]
    if best[0] and not all(_same(one.tensors, chosen.tensors) for one in rivals):
        choices = indented_list("choices", [f"--state_dict {shlex.quote(one.label)}" for one in rivals])
        raise RefusedError(f"{path} holds several sets of weights that fit the model equally", f"Choose one\n{choices}")
    place = "at the top" if chosen.label == "." else f"under {chosen.label!r}"
    note = ", ".join((f"Using the weights {place} of {path}", *chosen.changes))
    return Checkpoint(path, chosen.tensors, (note,) if chosen.label != "." or chosen.changes else ())


def _model_tensors(model: torch.nn.Module) -> Tensors:
    return {key: value for key, value in model.state_dict().items() if isinstance(value, torch.Tensor)}


def _is_needed(key: str) -> bool:
    """Inference never reads these counters, and old versions of torch did not write them."""
    return not key.endswith("num_batches_tracked")


def _same(one: Tensors, other: Tensors) -> bool:
    return one is other or (one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one))


def _labelled(path: Path, found: list[Candidate], label: str) -> list[Candidate]:
    """Those at the label itself or, when none of them fits best, those below it."""
    below = [one for one in found if f"{one.label}.".startswith(f"{label.removesuffix('.')}.")]
    if not below:
        labels = indented_list("it has", list(dict.fromkeys(one.label for one in found)))
        raise RefusedError(f"{path} has no weights under {label!r}", f"Correct --state_dict\n{labels}")
    return [one for one in below if one.label == label] if below[0].label == label else below
