"""Recipes from the whole vocabulary, and images of awkward sizes."""

from dataclasses import replace

from hypothesis import assume
from hypothesis import strategies as st

from fastbin import Arithmetic, Cast, Crop, Flip, Grey, Normalize, Pad, Recipe, RefusedError, Resize, Tiles, Warp
from fastbin._steps.box_warp import BoxWarp
from fastbin._steps.resize import RESAMPLERS

sides = st.one_of(st.integers(1, 12), st.integers(13, 150), st.sampled_from([16, 31, 32, 33, 64, 224]))
sizes = st.one_of(st.tuples(sides, sides), st.tuples(st.integers(1, 4), st.integers(300, 700)), st.just((333, 500)))
roundings = st.sampled_from(["down", "half-up", "half-even"])
precisions = st.sampled_from(["float32", "float64"])
OPENCV = [name for name in RESAMPLERS if "opencv" in name]
FIRST_RESAMPLERS = [name for name in RESAMPLERS if "torchvision" not in name]

lengths = st.sampled_from(
    [
        "floor(w * min(80 / short, 133 / long)) + 1",
        "max(round(h / 8) * 8, 8)",
        "ceil(w0 / 16) * 16",
        "min(96, ceil(32 * (w / h)))",
        "h if long < 100 else half_up(h0 * 100 / long) + 1",
        "trunc(short * 0.875) % 50 + 1",
    ]
)
offsets = st.one_of(st.none(), st.integers(-20, 40), st.sampled_from(["ceil((w - 9) / 2)", "-(h // 3)", "w0"]))


def triples(values):
    return st.tuples(values, values, values)


def resizes(names):
    resamplers = st.sampled_from(names)
    return st.one_of(
        st.builds(Resize, resampler=resamplers, width=sides, height=sides),
        st.builds(Resize, resampler=resamplers, mode=st.just("fit"), width=sides, height=sides, rounding=roundings),
        st.builds(
            Resize,
            resampler=resamplers,
            mode=st.sampled_from(["short-side", "long-side"]),
            side=st.integers(1, 48),
            rounding=roundings,
        ),
        st.builds(Resize, resampler=resamplers, mode=st.just("capped"), side=sides, max_side=sides, rounding=roundings),
        st.builds(
            Resize,
            resampler=resamplers,
            mode=st.sampled_from(["torchvision", "detectron"]),
            side=st.integers(1, 80),
            max_side=st.integers(81, 140),
        ),
    )


crops = st.builds(Crop, width=sides, height=sides, rounding=st.sampled_from(["half-even", "down"]))


def pads(fill):
    align, box = st.sampled_from(["top-left", "center"]), st.integers(100, 260)
    return st.one_of(
        st.builds(Pad, width=box, height=box, align=align, fill=fill),
        st.builds(Pad, multiple=st.integers(1, 64), align=align, fill=fill),
        st.builds(Pad, margins=st.tuples(*[st.integers(0, 40)] * 4), fill=fill),
    )


def normalizes(each=triples):
    moments = {"mean": each(st.floats(-130, 130)), "std": each(st.floats(0.05, 130))}
    return st.one_of(
        st.builds(Normalize, form=st.sampled_from(["unit", "unit-v2", "plain"]), precision=precisions, **moments),
        st.builds(Normalize, form=st.just("mmcv"), **moments),
        st.builds(Normalize, form=st.sampled_from(["unit", "plain"]), mean=moments["mean"]),
    )


def _recipe(**keys):
    try:
        recipe = Recipe(**keys)
        assert recipe.shape is None or len(recipe.shape) == 3
    except RefusedError:
        assume(False)
    return recipe


@st.composite
def first_recipes(draw):
    """What version 1 can say."""
    moves = st.one_of(crops, pads(st.one_of(st.just(0), triples(st.integers(0, 255)))), st.just(Flip()))
    steps = draw(st.lists(st.one_of(moves, resizes(FIRST_RESAMPLERS)), max_size=1))
    steps += draw(st.lists(resizes(FIRST_RESAMPLERS), min_size=draw(st.sampled_from([1, 1, 1, 0])), max_size=1))
    steps += draw(st.lists(moves, max_size=3))
    values = draw(st.lists(normalizes(), max_size=draw(st.sampled_from([1, 1, 1, 2]))))
    if values:
        late = st.one_of(pads(st.one_of(st.just(0), triples(st.floats(-3, 3)))), crops, st.just(Flip()))
        steps += values[:1] + draw(st.lists(late, max_size=1)) + values[1:]
    dtypes = ["float32", "float16"] if values else ["float32", "float16", "uint8", "int8"]
    return _recipe(
        steps=steps,
        decoder=draw(st.sampled_from(["pillow", "opencv"])),
        channels=draw(st.sampled_from(["rgb", "bgr"])),
        layout=draw(st.sampled_from(["chw", "hwc"])),
        dtype=draw(st.sampled_from(dtypes)),
        pillow_order=draw(st.sampled_from(["installed", "installed", "12.1", "12.2", "13.0"])),
    )


def geometry_steps(names, fill):
    """Every step that moves or resamples pixels, with these resamplers."""
    some, opencv = st.one_of(sides, lengths), [name for name in names if name in OPENCV]
    border = st.sampled_from(["edge", "reflect", "symmetric"])
    factors = st.one_of(st.floats(0.3, 2), st.just("60 / long"))
    return st.one_of(
        resizes(names),
        st.builds(Resize, resampler=st.sampled_from(names), width=lengths, height=some),
        st.builds(Resize, resampler=st.sampled_from(opencv), mode=st.just("factor"), factor=factors),
        st.builds(Crop, width=some, height=some, rounding=roundings, left=offsets, top=offsets, fill=fill),
        pads(fill),
        st.builds(replace, pads(st.just(0)), border=border),
        st.builds(Pad, margins=st.tuples(lengths, st.just(0), st.just("h % 3"), sides), fill=fill),
        st.just(Flip()),
        st.builds(
            Warp,
            width=some,
            height=sides,
            span=st.one_of(st.just("long"), st.floats(5, 300)),
            center_x=st.one_of(st.just("w / 2"), st.floats(0, 50)),
            resampler=st.sampled_from([name for name in opencv if "area" not in name]),
            fill=fill,
        ),
    )


def value_steps(each):
    operations = st.sampled_from(["add", "subtract", "multiply", "divide"])
    return st.one_of(
        normalizes(each),
        st.builds(Arithmetic, operation=operations, value=each(st.floats(0.01, 255)), precision=precisions),
        st.builds(Cast, dtype=precisions),
    )


def tiles(fill):
    side = st.integers(24, 200)
    return st.builds(Tiles, width=side, height=side, stride=st.one_of(st.just(0), side), fill=fill)


greys = st.builds(
    Grey, method=st.sampled_from(["pillow", "opencv", "opencv-swapped"]), channels=st.sampled_from([1, 3])
)
layouts = st.sampled_from(["chw", "chw", "hwc", "cwh"])


@st.composite
def second_recipes(draw, tiled=False):
    """Bytes, then perhaps grey, values and a float stage."""
    grey, floats = draw(st.sampled_from([False, False, True])), draw(st.booleans())
    each = (lambda numbers: numbers) if grey else triples
    on_bytes = geometry_steps(RESAMPLERS, st.one_of(st.just(0), each(st.integers(0, 255))))
    box_warps = st.builds(BoxWarp, width=sides, height=sides, enlarge=st.floats(0.5, 2), fill=each(st.integers(0, 255)))
    steps = draw(st.one_of(*[st.lists(on_bytes, max_size=2)] * 3, st.lists(box_warps, min_size=1, max_size=1)))
    if grey:
        weighted = st.builds(Grey, method=st.just("weighted"), weights=triples(st.floats(0.1, 130)))
        steps.append(draw(st.one_of(greys, weighted) if floats else greys))
    if floats:
        on_floats = geometry_steps(OPENCV, st.one_of(st.just(0), each(st.floats(-3, 3))))
        steps += [draw(value_steps(each)), *draw(st.lists(st.one_of(value_steps(each), on_floats), max_size=3))]
        if draw(st.sampled_from([False, False, False, True])):
            steps, floats = [*steps, Cast(dtype="uint8")], False
    else:
        steps += draw(st.lists(on_bytes, max_size=1))
    if tiled:
        steps.append(draw(tiles(st.floats(-3, 3) if floats else st.integers(0, 255))))
    dtypes = ["float32", "float16"] + ([] if floats else ["uint8", "int8", "int32", "int64"])
    stored = st.one_of(
        st.fixed_dictionaries({"dtype": st.sampled_from(dtypes)}),
        st.just({}),
        st.fixed_dictionaries(
            {"dtype": st.just("int8"), "scale": st.floats(0.01, 2), "zero_point": st.integers(-9, 9)}
        ),
    )
    return _recipe(
        steps=steps,
        decoder=draw(st.sampled_from(["pillow", "opencv"])),
        channels="rgb" if grey else draw(st.sampled_from(["rgb", "bgr"])),
        layout=draw(layouts),
        **draw(stored),
    )


@st.composite
def mask_recipes(draw):
    steps = draw(st.lists(geometry_steps(["pillow-nearest", "opencv-nearest"], st.integers(-1, 300)), max_size=3))
    steps += draw(st.lists(tiles(st.integers(0, 255)), max_size=1))
    return _recipe(steps=steps, decoder="mask", layout=draw(layouts), dtype=draw(st.sampled_from(["int32", "int64"])))


def recipes():
    """Those that make one tensor of an RGB image."""
    return st.one_of(first_recipes(), second_recipes())
