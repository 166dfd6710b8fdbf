"""The one test of whether something that was stored, a tensor or a result, still stands for its images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbin._base.columns import objects
from fastbin._sources import Reader
from fastbin._store.history import History
from fastbin._system.threads import map_pieces

_IMAGES_PER_THREAD = 256


class Evidence(NamedTuple):
    """What is known of some samples, in columns."""

    names: np.ndarray
    stamps: np.ndarray
    digests: Callable[[np.ndarray], np.ndarray]  # Of the images at some places in the columns. 0 is unknown.

    @classmethod
    def recorded(cls, history: History, rows: np.ndarray) -> "Evidence":
        columns = history.images
        return cls(columns["sources"][rows], columns["stamps"][rows], columns["source_digests"][rows].__getitem__)

    @classmethod
    def present(cls, reader: Reader, indices: np.ndarray) -> "Evidence":
        def digests(places: np.ndarray) -> np.ndarray:
            return np.concatenate(map_pieces(reader.digests, indices[places].tolist(), _IMAGES_PER_THREAD))

        return cls(objects(reader.names)[indices], reader.stamps(indices.tolist()), digests)


def changed(then: Evidence, now: Evidence, readable: np.ndarray | bool = True) -> np.ndarray:
    """For each sample. Where only the times differ, the content decides, if it is `readable` and was recorded."""
    same = (then.names == now.names) & (then.stamps[:, 0] == now.stamps[:, 0])
    unverified = same & (then.stamps != now.stamps).any(axis=1)
    same &= ~unverified
    places = np.flatnonzero(unverified & readable)
    places = places[then.digests(places) != 0]
    if len(places):
        same[places] = then.digests(places) == now.digests(places)
    return ~same
