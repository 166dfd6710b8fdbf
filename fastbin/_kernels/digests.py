"""The digests that the journal keeps of images and tensors."""

from collections.abc import Iterable

import numpy as np

from fastbin._kernels.loader import function
from fastbin._kernels.memory import address_of
from fastbin._kernels.records import DIGEST_BYTES, SOURCE_ROW_BYTES


def digest(pieces: Iterable[np.ndarray], row_bytes: int = SOURCE_ROW_BYTES) -> int:
    """Of contiguous arrays, all but the last of which hold whole rows."""
    sums = np.zeros(DIGEST_BYTES, np.uint8)
    row = 0
    for piece in pieces:
        function("digest_rows", 5)(address_of(sums), address_of(piece), piece.nbytes, row_bytes, row)
        row += piece.nbytes // row_bytes
    return function("finish_digest", 1)(address_of(sums))
