"""Which dtypes the bytes of raw results leave possible.

Each dtype is a model of how a network's outputs look, and gives the number of bits needed to describe the bytes.
Read with the right dtype, sizes are alike and only the ends of numbers are noise. A wrong one sees more noise.
"""

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np

from fastbin._base.errors import RefusedError

DTYPES = ("float32", "float16", "float64", "int64", "int32", "uint8", "int8", "uint16", "int16")
_MARGIN_BITS = 16  # A reading is ruled out once another is 65,536 times as likely.
_RARE_BITS = 10
_ENOUGH = 8
_WORDS = 2048
# The sizes of a model's floats, as powers of two: where most lie, and the bounds for the largest one.
_USUAL = (-12, 10)
_LARGEST = {2: (-14, 16), 4: (-40, 40), 8: (-40, 40)}


def possible_dtypes(
    pieces: Iterable[bytes], candidates: Sequence[str] = DTYPES, fitting: Container[str] = DTYPES, strict: bool = False
) -> list[str]:
    """The candidates that the pieces do not rule out. Of two that read the same numbers, only one is given.

    Those that are not `fitting` are dropped, unless the bytes allow nothing else: then the results are what is wrong.
    Unless `strict`, values that look like plain float32 need less of a margin, as that is what the tools write.
    """
    width = max(np.dtype(each).itemsize for each in candidates)
    content = b"".join(dict.fromkeys(piece[: len(piece) // width * width] for piece in pieces))
    words = np.frombuffer(content + bytes(-len(content) % 8), np.uint64)
    if not words.any():  # Zeros are zeros in any dtype.
        return [next((each for each in candidates if each in fitting), candidates[0])]
    if "float32" in candidates and _are_dequantised(words):
        return ["float32"]
    # A few bytes among zeros, as in a confident softmax, may lie in the places of a wider type by chance.
    sparse = np.count_nonzero(words.view(np.uint8)) < min(_ENOUGH, len(words) / 2)
    rounded = "float64" in candidates and _may_be_round_doubles(words)
    widened = None if sparse else _widened(words, candidates)
    candidates = [each for each in candidates if not widened or each.startswith("float") or each == widened]
    # What repeats tells nothing new, and would favour the widest reading.
    firsts = np.sort(np.unique(words, return_index=True)[1])
    words = words[firsts[:: -(-len(firsts) // _WORDS)]]
    bits = {dtype: _bits(words.view(dtype)) + _RARE_BITS * (dtype == "float64" and not rounded) for dtype in candidates}
    floats = [dtype for dtype, cost in bits.items() if dtype.startswith("float") and cost < math.inf]
    if floats and not _are_fixed_point(words):  # Any floats would pass for 16-bit integers, but not the other way.
        bits = {dtype: cost for dtype, cost in bits.items() if not dtype.endswith("int16")}
    left = [dtype for dtype, cost in bits.items() if cost <= min(bits.values()) + _MARGIN_BITS]
    if all(dtype.endswith("int8") for dtype in left):  # A number such as 0.1 repeats its bytes by itself.
        left += [dtype for dtype in floats if dtype != "float16"]
    elif all(dtype.endswith("int16") for dtype in left) or (left == ["float16"] and _are_bytes_alike(words)):
        left += [dtype for dtype in candidates if dtype.endswith("int8")]
    if "float32" not in left and (sparse or (rounded and len(words) < _MARGIN_BITS)):
        left += [dtype for dtype in ("float32", "uint8") if dtype not in left and bits.get(dtype, math.inf) < math.inf]
    left = [dtype for dtype in left if dtype in fitting] or left
    rival = min((bits[dtype] for dtype in left if dtype != "float32"), default=math.inf)
    leads = "float32" in left and bits["float32"] + len(words) // 2 <= rival and not (rounded and "float64" in left)
    if leads and not strict and _are_plain(words, len(content) // 4):
        return ["float32"]
    return [each for each in left if not (f"u{each}" in left and words.view(each).min() >= 0)]


def _are_dequantised(words: np.ndarray) -> bool:
    """Whether as float32 they are an 8-bit model's multiples of one step. Their halves repeat, as float16 does."""
    values = words.view(np.float32)
    values = np.unique(abs(values[words.view(np.uint32) << 1 != 0]))
    if len(values) > 255 or not ((values >= 2.0**-20) & (values < 2.0**14)).all():
        return False
    unrounded = values[values.view(np.uint16)[::2] != 0]
    if len(np.unique(np.frexp(unrounded)[0])) < 3:  # Fewer, or round ones, may be multiples by chance.
        return False
    levels = np.outer(np.arange(1, 256), values / values[-1])
    return bool(np.isclose(levels, levels.round(), rtol=4e-7, atol=0).all(axis=1).any())


def _are_plain(words: np.ndarray, count: int) -> bool:
    """Whether they have usual sizes as float32, and their last bytes are noise and not further values.

    `words` are the distinct ones among `count` float32 values.
    """
    values = words.view(np.float32)
    values = values[values != 0]
    if not _are_usual(values, 2.0**-20, 2.0**14):
        return False
    unrounded = values[values.view(np.uint16)[::2] != 0]
    if 2 * len(unrounded) < len(values):  # Among zeros, a few float16 values may all lie in the upper halves.
        return len(values) >= _ENOUGH or 4 * len(values) > count or _has_short_decimal(values)
    if _has_short_decimal(unrounded):
        return True
    octets = unrounded.view(np.uint8)
    clustered = any(np.ptp(each) < 64 for each in (octets, octets ^ 128))
    return not clustered and not _are_usual(unrounded.view(np.float16)[::2], 2.0**-6, 2.0**6)


def _has_short_decimal(values: np.ndarray) -> bool:
    """A number such as 0.9 was set by hand, and does not come about by chance."""
    return any(np.float32(f"{value:.3g}") == value > 1e-30 for value in abs(values))


def _are_usual(values: np.ndarray, low: float, high: float) -> bool:
    """Whether they are all probabilities, or all of a size between those."""
    with np.errstate(invalid="ignore"):
        return bool(((values >= 0) & (values <= 1)).all() or ((abs(values) >= low) & (abs(values) < high)).all())


def _may_be_round_doubles(words: np.ndarray) -> bool:
    """Those read as float32 numbers with a zero before each. A few that are whole may lie so by chance."""
    halves = words.view(np.float32)
    if words.view(np.uint32)[::2].any() or not np.isfinite(halves).all():
        return False
    return bool(np.count_nonzero(words) >= _ENOUGH or (halves % 1).any())


def _widened(words: np.ndarray, candidates: Sequence[str]) -> str | None:
    """The integer type of which several values leave the upper half unused. Narrower ones would not by chance."""
    for dtype in ("int64", "int32"):
        values = words.view(dtype)
        limit = 1 << (23 if dtype == "int64" else 15)
        if dtype in candidates and np.count_nonzero(values) >= 3 and -limit <= values.min() <= values.max() < limit:
            return dtype
    return None


def _are_bytes_alike(words: np.ndarray) -> bool:
    """Whether even and odd bytes could be drawn from one distribution. The halves of a float16 are not."""
    both = words.view(np.uint8)
    prior = np.ones(256)
    apart = _symbol_bits(both[::2], prior) + _symbol_bits(both[1::2], prior)
    return _symbol_bits(both, prior) <= apart + _MARGIN_BITS


def _are_fixed_point(words: np.ndarray) -> bool:
    """Probabilities as 16-bit integers are mostly small, as in float16, but go on past float16's 1.0."""
    halves = np.unique(words.view(np.uint16))
    small = int(np.count_nonzero(halves < 1 << 10))
    return small > max(len(halves) / 4, 4) and bool(halves[-1] > np.float16(1).view(np.uint16))


def only_dtype(readings: Sequence[str], file: object, flag: str = "--dtype") -> str:
    if len(readings) == 1:
        return readings[0]
    raise RefusedError(
        f"{file} has no record, and its bytes may be {' or '.join(readings)}",
        f"give {' or '.join(f'{flag} {each}' for each in readings)}, or the model with --onnx MODEL",
    )


def _bits(values: np.ndarray) -> float:
    """To say where the value changes, which earlier value comes again, and what each new one is."""
    codes = values.view(f"u{values.itemsize}")
    changes = np.append(True, codes[1:] != codes[:-1])
    distinct, counts = np.unique(codes[changes], return_counts=True)
    new = _float_bits if values.dtype.kind == "f" else _integer_bits
    repeats = min(_repeat_bits(counts, weight) for weight in (2, 16, 128, 1024, 65536))
    zero = 2 * (distinct[0] == 0)
    return (
        _symbol_bits(changes[1:], np.array([1.0, 3.0]))
        + repeats
        + zero
        + new(distinct[distinct != 0].view(values.dtype))
    )


def _repeat_bits(counts: np.ndarray, weight: float) -> float:
    """As in a Chinese restaurant process, in which a new value has this weight."""
    unlikely = math.lgamma(weight + counts.sum()) - math.lgamma(weight) - len(counts) * math.log(weight)
    return (unlikely - sum(map(math.lgamma, counts[counts > 2].tolist()))) / math.log(2)


def _symbol_bits(symbols: np.ndarray, prior: np.ndarray) -> float:
    """For small whole numbers, whose frequencies start at the prior and are learnt on the way."""
    counts = np.bincount(symbols, minlength=len(prior))
    seen = list(zip((prior / prior.sum())[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))

    def likelihood(weight: int) -> float:
        terms = (math.lgamma(weight * share + count) - math.lgamma(weight * share) for share, count in seen)
        return sum(terms) + math.lgamma(weight) - math.lgamma(weight + len(symbols))

    return -max(map(likelihood, (4, 64))) / math.log(2)


def _float_bits(values: np.ndarray) -> float:
    kind = np.finfo(values.dtype)
    codes = values.view(f"u{values.itemsize}").astype(np.uint64)
    fields = (codes >> np.uint64(kind.nmant)).astype(np.int64) & (2**kind.nexp - 1)
    exponents = np.arange(2**kind.nexp) - (kind.maxexp - 1)
    if not _are_ordinary(exponents[fields], values.itemsize, kind.maxexp):
        return math.inf
    # Probabilities reach far down, but little lies above the usual sizes.
    prior = (1 + np.maximum(_USUAL[0] - exponents, 0) / 4) ** -1.0 * (1 + np.maximum(exponents - _USUAL[1], 0)) ** -4.0
    prior[0] *= 1 + 3 * (values.itemsize == 2)  # Subnormal numbers.
    prior[-1] = 0.1  # Infinity, as in a masked score.
    mantissas = codes | np.uint64(1 << kind.nmant)
    used = kind.nmant - np.log2(mantissas & (~mantissas + np.uint64(1))).astype(np.int64)
    # A mantissa is noise to its end, or round: it was set by hand, or comes from a narrower type.
    lengths = np.arange(kind.nmant + 1)
    endings = 0.5 ** (kind.nmant - np.maximum(lengths, 1)) + 0.5 / (1 + lengths) ** 1.5
    signs = _symbol_bits(np.signbit(values), np.ones(2))
    return signs + _symbol_bits(fields, prior) + _symbol_bits(used, endings) + float(np.maximum(used - 1, 0).sum())


def _are_ordinary(exponents: np.ndarray, width: int, not_finite: int) -> bool:
    """Whether floats with these exponents can come from a model. A few may be masks, or have overflowed."""
    low, high = _LARGEST[width]
    finite = exponents[exponents < not_finite]
    huge = np.count_nonzero(exponents >= (11 if width == 2 else high))
    allowed = (1 if width == 2 else 2) + 0.02 * np.count_nonzero(exponents >= low)
    return bool(len(finite) and finite.max() >= low and huge <= allowed)


def _integer_bits(values: np.ndarray) -> float:
    """Bytes are any bytes. Wider integers are classes, counts or sums, which cluster or have few digits."""
    if values.itemsize == 1:
        return 8.0 * len(values)
    if values.itemsize == 2:
        return _symbol_bits(values.view(np.uint16) >> 8, np.ones(256)) + 8.0 * len(values)
    lengths = np.frexp(values.astype(np.float64))[1]
    if lengths.max() > 23:  # As large as a float's bit pattern.
        return math.inf
    signs = _symbol_bits(values < 0, np.array([3.0, 1.0]))
    return signs + _symbol_bits(lengths, 1 / (1 + np.maximum(np.arange(24) - 11, 0)) ** 2) + float((lengths - 1).sum())
