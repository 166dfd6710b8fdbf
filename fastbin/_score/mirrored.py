"""The results of a second pass, on mirrored tensors."""

from pathlib import Path

import numpy as np

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._score.opening import open_predictions, require_one_model
from fastbin._score.predictions import Predictions
from fastbin._steps.step import Geometry
from fastbin._store.results import ResultFolder
from fastbin._store.tensors import TensorFile


def open_mirrored(plain: Predictions, path: Path, inputs: PathLike | None) -> tuple[Predictions, dict[str, TensorFile]]:
    """With each plain file's partner. Results that nothing describes are named like the plain ones."""
    recorded = bool(ResultFolder(path).inputs or inputs)
    if path.resolve() == plain.folder.path.resolve():
        raise RefusedError(f"{path} is given twice", "give --mirrored the results of the mirrored tensors")
    tensors = Path(inputs) if inputs else None if recorded else plain.inputs.origin
    mirrored = open_predictions(path, tensors, None, plain.options)
    require_one_model(plain, mirrored)
    by_samples = {tuple(one.name for one in batch.samples): batch for batch in mirrored.batches}
    partners = {}
    for batch in plain.batches:
        other = by_samples.get(tuple(one.name for one in batch.samples))
        if not other:
            raise RefusedError(
                f"{path} has no result for the box {batch.samples[0].name}",
                "convert the mirrored tensors with the same source, boxes and batch size, and run all",
            )
        partners[batch.name] = other
    sample = plain.batches[0].samples[0]
    if recorded and not _are_mirrored(plain.inputs.geometry(sample), mirrored.inputs.geometry(sample)):
        raise RefusedError(
            f"the tensors of {mirrored.inputs.origin} are not the mirror images of those of {plain.inputs.origin}",
            "convert them with --preset hrnet-mirrored, or with a flip step added to the same recipe",
        )
    return mirrored, partners


def _are_mirrored(plain: Geometry | None, other: Geometry | None) -> bool:
    assert plain and other
    wanted = (*plain.size, -plain.scale_x, plain.scale_y, plain.width - plain.offset_x, plain.offset_y)
    return np.allclose(wanted, list(vars(other).values()))
