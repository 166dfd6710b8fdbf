"""The dtype, layout and size of a tensor, from its bytes alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_bytes, show_shape
from fastbin._recover.samples import Example, UnreadableError, stored
from fastbin._steps.spec import Spec

DTYPES = ("float32", "float16", "float64", "uint8", "int8", "int32", "int64")
MAX_TENSOR_BYTES = 256_000_000
_PROBES = 4096
_LEAST_SIDE = 8
_ASIDE = 6  # Whole pixels in either layout.
_CLEAR_DIP = 0.9
_SHIFTED, _SIGN = (1.0, -128), np.uint8(128)  # The quantisation that subtracts 128 from a level.


class Hints(NamedTuple):
    shape: tuple[int, ...] | None = None
    dtype: str | None = None


def numbers(content: np.ndarray, dtype: str) -> np.ndarray:
    """int8 holds the same bytes as uint8."""
    whole = content[: len(content) - len(content) % np.dtype(dtype).itemsize]
    return whole.view("uint8" if dtype == "int8" else dtype)


def find_specs(samples: Sequence[Example], hints: Hints) -> list[Spec]:
    """What most of the samples agree on, and then the other layouts."""
    whole = {}
    errors = []
    for sample in samples:
        try:
            whole[sample] = _content(sample)
        except UnreadableError as error:
            errors.append(error)
    if not whole:
        raise errors[0]
    samples = list(whole)
    contents = list(whole.values())
    dtype = hints.dtype or stored(samples[0].pair.path).dtype or _dtype(contents)
    if dtype not in DTYPES:
        raise UnreadableError(f"{samples[0].pair.path} holds {dtype}, which no recipe gives")
    shifted = _SHIFTED if dtype in ("uint8", "int8") and hints.dtype != "uint8" and _is_signed(contents) else None
    dtype = "int8" if shifted else dtype
    if shape := _told_shape(samples[0], hints):
        channels_first = shape[0] in (1, 3)
        return [Spec(shape[0] if channels_first else shape[2], dtype, "chw" if channels_first else "hwc", shifted)]
    votes = []
    for sample, content in zip(samples, contents, strict=True):
        try:
            votes.append(_layout(_rows(sample, numbers(content ^ _SIGN if shifted else content, dtype))))
        except UnreadableError as error:
            errors.append(error)
    if not votes:
        raise errors[-1]
    layouts = sorted([(3, "chw"), (3, "hwc"), (1, "chw")], key=votes.count, reverse=True)
    return [Spec(channels, dtype, layout, shifted) for channels, layout in layouts]


def read_tensor(sample: Example, spec: Spec, hints: Hints) -> np.ndarray:
    """Height x width x channels. Signed bytes are shifted back to levels."""
    content = _content(sample)
    values = numbers(content ^ _SIGN if spec.quantisation else content, spec.dtype)
    if shape := _told_shape(sample, hints):
        if math.prod(shape) * spec.item_bytes != len(content):
            raise UnreadableError(
                f"{sample} has {len(content):,} bytes, which is not {show_shape(shape)} of {spec.dtype}",
                "it is truncated, or --shape or --dtype is wrong",
            )
        width = shape[2] if shape[0] in (1, 3) else shape[1]
    else:
        width = _rows(sample, values).shape[1] * spec.planes // spec.channels
    if len(content) % (width * spec.channels * spec.item_bytes):
        raise UnreadableError(f"{sample} is truncated: {len(content):,} bytes are not whole rows of {width} pixels")
    if spec.layout == "hwc":
        return values.reshape(-1, width, spec.channels)
    return values.reshape(spec.channels, -1, width).transpose(1, 2, 0)


def _content(sample: Example) -> np.ndarray:
    if len(content := sample.content()) > MAX_TENSOR_BYTES:
        raise UnreadableError(
            f"{sample} is above the limit of {show_bytes(MAX_TENSOR_BYTES)} for one tensor",
            "if it is a batch, give its shape with --shape",
        )
    return content


def image_shape(shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Three axes, without that of a batch."""
    last = (1, *shape) if len(shape) == 2 else shape[-3:]
    return last if len(last) == 3 and {last[0], last[2]} & {1, 3} else None


def check_hints(hints: Hints) -> None:
    if hints.shape and (len(hints.shape) > 4 or not image_shape(hints.shape)):
        raise RefusedError(
            f"--shape {show_shape(hints.shape)} is not an image's", "it needs 1 or 3 channels, first or last"
        )


def _told_shape(sample: Example, hints: Hints) -> tuple[int, ...] | None:
    return image_shape(hints.shape or stored(sample.pair.path).shape or ())


def _dtype(contents: Sequence[np.ndarray]) -> str:
    """The top bytes of items look alike, and unlike the bytes halfway between them."""
    probes = []
    for content in contents:
        words = numbers(content, "int64")
        at = _probes(len(words) - 3)
        probes.append(words[at[words[at] != words[at + 3]]])  # Padding tells nothing.
    words = np.concatenate(probes)
    counts = [np.bincount(column >> 4, minlength=16) for column in words.view(np.uint8).reshape(-1, 8).T]
    size = next((n for n in (8, 4, 2) if np.abs(counts[7] - counts[7 - n // 2]).sum() > 0.6 * len(words)), 1)
    for whole in ("int64", "int32"):
        if len(words) and words.view(whole).min() >= 0 and words.view(whole).max() <= 255:
            return whole
    return {8: "float64", 4: "float32", 2: "float16", 1: "uint8"}[size]


def _is_signed(contents: Sequence[np.ndarray]) -> bool:
    """Read with the wrong sign, a smooth picture jumps wherever it crosses the middle."""

    def roughness(dtype: str) -> float:
        runs = ((content.view(dtype), _probes(len(content) - 3)) for content in contents)
        return sum(float(np.square(values[at + 3].astype(float) - values[at]).sum()) for values, at in runs)

    return roughness("int8") < 0.5 * roughness("uint8")


def _probes(count: int) -> np.ndarray:
    return np.arange(max(count, 0)) if count <= _PROBES else np.random.default_rng(0).integers(count, size=_PROBES)


def tamed(values: np.ndarray) -> np.ndarray:
    """As float32 that is safe to sum, whatever a damaged file holds."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(values.astype(np.float32)).clip(-1e6, 1e6)


def _dips(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """How unlike a value is to the one a row later, as a share of how unlike it is to that one's neighbours."""
    at = _probes(len(values) - int(lengths.max()) - _ASIDE)
    here = tamed(values[at])
    left, below, right = (
        np.abs(tamed(values[at + (lengths + aside)[:, None]]) - here).sum(axis=1) + 1e-9
        for aside in (-_ASIDE, 0, _ASIDE)
    )
    return 2 * below / (left + right)


def _rows(sample: Example, values: np.ndarray) -> np.ndarray:
    count = len(values)
    small = np.arange(1, math.isqrt(count) + 1)
    small = small[count % small == 0]
    lengths = np.union1d(small, count // small)
    lengths = lengths[(lengths >= _LEAST_SIDE) & (lengths <= count // _LEAST_SIDE)]
    dips = _dips(values, lengths) if len(lengths) else np.ones(1)
    if dips.min() < _CLEAR_DIP:
        return values.reshape(-1, lengths[dips.argmin()])
    _check_rows(sample, values)
    raise UnreadableError(f"{sample} holds no picture: as {values.dtype}, its values form no rows at any width")


def check_whole(sample: Example, dtype: str) -> None:
    """Raises if the tensor's rows show that it was cut short."""
    _check_rows(sample, numbers(_content(sample), dtype))


def _check_rows(sample: Example, values: np.ndarray) -> None:
    if (length := _any_row_length(values)) and len(values) % length:
        raise UnreadableError(
            f"{sample} is truncated, or has a header: its rows have {length:,} values of {values.dtype}, "
            f"but {len(values):,} values do not fill whole rows"
        )


def _any_row_length(values: np.ndarray) -> int | None:
    """Also one that does not divide the file: the peak of the autocorrelation of the edges."""
    part = tamed(values[len(values) // 8 :][: 1 << 18])
    if len(part) < 4 * _LEAST_SIDE**2:
        return None
    edges = np.sign(part[3:] - part[:-3])
    likeness = np.fft.irfft(np.abs(np.fft.rfft(edges, 2 * len(edges))) ** 2)[: len(edges) // 4]
    length = 3 * _LEAST_SIDE + int(likeness[3 * _LEAST_SIDE :].argmax())
    return length if _dips(values, np.array([length]))[0] < _CLEAR_DIP else None


def _layout(rows: np.ndarray) -> tuple[int, str]:
    """The channels of a pixel rise and fall together."""

    def slopes(plane: np.ndarray) -> np.ndarray:
        step = max(len(plane) // 64, 1)
        return np.sign(tamed(plane[1::step]) - tamed(plane[:-1:step]))

    def agreement(first: np.ndarray, second: np.ndarray) -> float:
        products = first * second
        return float(products.sum() / (np.abs(products).sum() + 1))

    if len(rows) % 3 == 0 and agreement(*map(slopes, np.split(rows, 3)[:2])) > 0.3:
        return 3, "chw"
    if rows.shape[1] % 3 == 0:
        signs = slopes(rows)
        part = tamed(rows[:: max(len(rows) // 64, 1)])
        within = agreement(signs[:, 0::3], signs[:, 1::3])
        across = agreement(signs[:, 2:-1:3], signs[:, 3::3])
        two, three = (np.abs(part[:, gap:] - part[:, :-gap]).mean() for gap in (2, 3))
        if three < two or 1 - within < 0.7 * (1 - across):
            return 3, "hwc"
    return 1, "chw"
