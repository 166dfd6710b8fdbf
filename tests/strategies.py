"""Recipes from the whole vocabulary, and images of awkward sizes."""

from hypothesis import assume
from hypothesis import strategies as st

from fastbin import Crop, Flip, Normalize, Pad, Recipe, RefusedError, Resize
from fastbin._recipe.steps import RESAMPLERS

sides = st.one_of(st.integers(1, 12), st.integers(13, 150), st.sampled_from([16, 31, 32, 33, 64, 224]))
sizes = st.one_of(st.tuples(sides, sides), st.tuples(st.integers(1, 4), st.integers(300, 700)), st.just((333, 500)))
roundings = st.sampled_from(["down", "half-up", "half-even"])
resamplers = st.sampled_from(RESAMPLERS)


def triples(values):
    return st.tuples(values, values, values)


resizes = st.one_of(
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


_moments = {"mean": triples(st.floats(-130, 130)), "std": triples(st.floats(0.05, 130))}
normalizes = st.one_of(
    st.builds(
        Normalize,
        form=st.sampled_from(["unit", "unit-v2", "plain"]),
        precision=st.sampled_from(["float32", "float64"]),
        **_moments,
    ),
    st.builds(Normalize, form=st.just("mmcv"), **_moments),
    st.builds(Normalize, form=st.sampled_from(["unit", "plain"]), mean=_moments["mean"]),
)


@st.composite
def recipes(draw):
    moves = st.one_of(crops, pads(st.one_of(st.just(0), triples(st.integers(0, 255)))), st.just(Flip()))
    steps = draw(st.lists(st.one_of(moves, resizes), max_size=1))
    steps += draw(st.lists(resizes, min_size=draw(st.sampled_from([1, 1, 1, 0])), max_size=1))
    steps += draw(st.lists(moves, max_size=3))
    values = draw(st.lists(normalizes, max_size=draw(st.sampled_from([1, 1, 1, 2]))))
    if values:
        late = st.one_of(pads(st.one_of(st.just(0), triples(st.floats(-3, 3)))), crops, st.just(Flip()))
        steps += values[:1] + draw(st.lists(late, max_size=1)) + values[1:]
    dtypes = ["float32", "float16"] if values else ["float32", "float16", "uint8", "int8"]
    try:
        recipe = Recipe(
            steps=steps,
            decoder=draw(st.sampled_from(["pillow", "opencv"])),
            channels=draw(st.sampled_from(["rgb", "bgr"])),
            layout=draw(st.sampled_from(["chw", "hwc"])),
            dtype=draw(st.sampled_from(dtypes)),
            pillow_order=draw(st.sampled_from(["installed", "installed", "12.1", "12.2", "13.0"])),
        )
        assert recipe.shape is None or 3 in recipe.shape
    except RefusedError:
        assume(False)
    return recipe
