"""Which class each id of a mask stands for, and the counts of pixels that can show a wrong numbering."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fastbin._base.errors import RefusedError

_WHITE = 255
#: The rows of `pixel_counts`. The last two are the pixels that were predicted one class too low, and too high.
RIGHT, PREDICTED, TRUE, BELOW, ABOVE = range(5)


def pixel_counts(predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    classes = int(max(predicted.max(initial=0), truth.max(initial=0))) + 1
    errors = predicted.astype(np.int32) - truth
    rows = truth[errors == 0], predicted, truth, truth[errors == -1], truth[errors == 1]
    return np.array([np.bincount(ids, minlength=classes) for ids in rows])


def _are_black_and_white(masks: Iterable[np.ndarray]) -> bool:
    """Stops at the first mask that is not, which is usually the first."""
    any_white = False
    for ids in masks:
        white = ids == _WHITE
        if ids[~white].any():
            return False
        any_white |= bool(white.any())
    return any_white


class MaskIds:
    """`ignore` and `offset` are None unless the user gave them."""

    def __init__(
        self, folder: Path, masks: Iterable[np.ndarray], ignore: Sequence[int] | None, offset: int | None
    ) -> None:
        self._folder = folder
        self._ignore_stated = ignore is not None
        self._offset_stated = offset is not None
        self.ignored = [_WHITE] if ignore is None else list(ignore)
        self.offset = offset or 0
        self.black_and_white = not offset and _WHITE not in (ignore or ()) and _are_black_and_white(masks)
        if self.black_and_white and ignore is None:
            raise RefusedError(
                f"the masks in {folder} hold only 0 and 255, and 255 may be the object or pixels to ignore",
                "give --ignore none if it is the object, or --ignore 255 to ignore it",
            )
        if 0 in self.ignored and offset is None:
            raise RefusedError(
                f"the id 0 in {folder} is ignored, so the id 1 may be the model's class 0 or its class 1",
                "add --label-offset -1 if it is class 0, as in ADE20K, or --label-offset 0 if it is class 1",
            )

    def classes(self, ids: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's class for a model with `count` classes, and whether the pixel counts."""
        counted = ~np.isin(ids, self.ignored)
        if self.offset < 0:  # The ids below the first class are the unlabelled ones.
            counted &= (ids < 0) | (ids >= -self.offset)
        return (self.foreground(ids) if count in (None, 2) else ids).astype(np.int32) + self.offset, counted

    def foreground(self, ids: np.ndarray) -> np.ndarray:
        """Beside black and white masks, white is class 1."""
        return np.where(ids == _WHITE, 1, ids) if self.black_and_white else ids

    def stray(self, mask: Path, label: int, count: int) -> RefusedError:
        stray = label - self.offset
        ignore = f"--ignore {','.join(map(str, [*self.ignored, stray]))}"
        shift = "--label-offset -1 if 0 is unlabelled and the id N is class N - 1, as in ADE20K, or "
        return RefusedError(
            f"{mask} holds the id {stray}, and the model has {count:,} classes",
            f"give {shift if stray == count and not self.offset else ''}{ignore} to ignore that id; "
            "otherwise give masks of the ids that the model was trained on",
        )

    def check(self, totals: np.ndarray, count: int | None, any_white: bool) -> None:
        """Refuses if the predictions leave another meaning of the ids open."""
        if not totals[TRUE].any():
            raise RefusedError(f"every pixel of the masks in {self._folder} is ignored", "check --ignore")
        if count is None and not totals[TRUE, 2:].any() and totals[PREDICTED, 128:].any():
            raise RefusedError(
                f"the masks in {self._folder} have two classes, and the model's output reaches {totals.shape[1] - 1}",
                "if it holds scores, give the score that separates the classes, such as --threshold 127",
            )
        if any_white and not self._ignore_stated and (count or totals.shape[1]) > _WHITE + self.offset:
            raise RefusedError(
                f"the id 255 in {self._folder} may be one of the model's classes, or pixels to ignore",
                "give --ignore none, or the ids to ignore, if it is a class; otherwise give --ignore 255",
            )
        # The classes of which most pixels are right, under each numbering. A weak model may swap 0 and 1 by itself.
        found = {row: np.flatnonzero(2 * totals[row] > totals[TRUE]) for row in (RIGHT, BELOW, ABOVE)}
        for row, offset in () if self._offset_stated else ((BELOW, -1), (ABOVE, 1)):
            if found[row].max(initial=0) > 1 and len(found[row]) > 2 * np.count_nonzero(found[RIGHT]):
                now, shifted = totals[[RIGHT, row]].sum(1) / totals[TRUE].sum()
                raise RefusedError(
                    f"{now:.1%} of the pixels are right if the id N in {self._folder} is the model's class N, and "
                    f"{shifted:.1%} if it is class N {'- 1, as in ADE20K' if offset < 0 else '+ 1'}",
                    f"give --label-offset 0 for the first, or --label-offset {offset} for the second",
                )
