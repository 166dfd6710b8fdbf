"""Recipes drawn at random, with the sizes and constants that scripts have."""

import random
from dataclasses import replace

from fastbin._recipe.recipe import PILLOW_ORDERS, Recipe
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Normalize
from fastbin._steps.resize import RESAMPLERS, Resize

_SIDES = (
    32,
    64,
    96,
    112,
    128,
    160,
    192,
    224,
    224,
    224,
    227,
    240,
    256,
    288,
    299,
    300,
    320,
    384,
    416,
    448,
    512,
    608,
    640,
)
_SHARES = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201)),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
)
_LEVELS = (
    ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    ((103.939, 116.779, 123.68), (1.0,) * 3),
    ((104.0, 117.0, 123.0), (1.0,) * 3),
    ((127.5,) * 3, (128.0,) * 3),
)


def hidden_recipe(seed):
    draw = random.Random(seed)
    grey = draw.random() < 0.12
    steps = _geometry(draw, draw.choice(RESAMPLERS), channels=1 if grey else 3)
    decoder = draw.choice(("pillow", "opencv"))
    if grey and draw.random() < 0.2:
        decoder = "opencv-grey"
    elif grey:
        step = Grey(method=draw.choice(("pillow", "opencv", "opencv-swapped")), channels=draw.choice((1, 1, 3)))
        steps.insert(draw.choice((0, len(steps))), step)
    if draw.random() < 0.08:
        steps.insert(draw.randint(0, len(steps)), Flip())
    dtype = draw.choice(("float32",) * 6 + ("float16", "float16", "uint8", "uint8", "int8"))
    if dtype.startswith("float") and draw.random() < 0.95:
        steps.append(_normalize(draw, grey))
        if len(steps) > 1 and isinstance(steps[-2], Pad) and draw.random() < 0.5:
            steps[-2:] = steps[-1], replace(steps[-2], fill=draw.choice((0.0, 0.0, 0.5, -1.0)))
    return Recipe(
        steps=steps,
        decoder=decoder,
        channels="rgb" if grey else draw.choice(("rgb", "rgb", "bgr")),
        layout=draw.choice(("chw", "chw", "hwc")),
        dtype=dtype,
        pillow_order=draw.choice(("installed", *PILLOW_ORDERS)),
    )


def _geometry(draw, resampler, channels):
    side = draw.choice(_SIDES)
    other = draw.choice((side, side, side, side // 2, side * 3 // 4, side * 5 // 4))
    larger = draw.choice((side, int(side / 0.875), int(side / 0.9), int(side / 0.95), side + 32))
    rounding, align = draw.choice(("down", "half-up", "half-even")), draw.choice(("top-left", "center"))
    fill = draw.choice((0, 0, 114, 127, 128, 255, (124, 116, 104)[:channels]))
    crop = Crop(width=side, height=side, rounding=draw.choice(("half-even", "down")))
    box = Pad(width=side, height=other, align=align, fill=fill)
    multiple = Pad(multiple=draw.choice((16, 32, 64)), align=align, fill=fill)
    cap = draw.choice((side * 5 // 3, side * 4 // 3))
    capped = draw.choice(({"mode": "torchvision"}, {"mode": "detectron"}, {"mode": "capped", "rounding": rounding}))
    function = draw.choice(("round", "ceil", "floor"))
    scale = draw.choice((f"({max(side, 128) // 32 * 32} / short)", f"({max(side, 256) // 32 * 32} / long)"))

    def resize(**keys):
        return Resize(resampler=resampler, **keys)

    def computed(template):
        return resize(width=template.format("w"), height=template.format("h"))

    weighted = [
        (16, [resize(width=side, height=other)]),
        (22, [resize(mode="short-side", side=larger, rounding=rounding), crop]),
        (6, [resize(width=larger, height=larger), crop]),
        (14, [resize(mode="fit", width=side, height=other, rounding=rounding), box]),
        (4, [resize(mode="long-side", side=side, rounding=rounding), replace(box, height=side)]),
        (3, [resize(mode="long-side", side=side, rounding=rounding), multiple]),
        (3, [resize(mode="short-side", side=side, rounding=rounding)]),
        (5, [resize(side=side, max_side=cap, **capped), multiple]),
        (4, [resize(side=side, max_side=cap, **capped), replace(box, width=cap + 11, height=cap + 11)]),
        (2, [resize(width=side, height=other), Pad(margins=[draw.choice((2, 4, 16))] * 4, fill=fill)]),
        (2, [crop]),
        (1, [multiple]),
        (
            3,
            [replace(crop, width=(part := draw.choice((200, 256, 300))), height=part), resize(width=side, height=side)],
        ),
        (3, [replace(crop, width="short", height="short"), resize(width=side, height=side)]),
        (3, [replace(box, width="long", height="long"), resize(width=side, height=side)]),
        (3, [computed(f"max({function}({{}} * {scale} / 32), 1) * 32")]),
        (2, [computed(f"round({{}} * min({side} / w, {other} / h, 1))"), box]),
        (
            2,
            [
                resize(width=f"min({side + 32}, ceil(48 * (w / h)))", height=48),
                replace(box, width=side + 32, height=48),
            ],
        ),
        (2, [computed(f"{function}({{}} * {draw.choice((0.25, 0.5, 0.75))})")]),
    ]
    return draw.choices([steps for _, steps in weighted], [weight for weight, _ in weighted])[0]


def _normalize(draw, grey):
    form = draw.choice(("unit", "unit", "unit", "unit-v2", "plain", "plain", "mmcv"))
    mean, std = draw.choice(_SHARES if form.startswith("unit") else _LEVELS)
    if draw.random() < 0.35:  # A dataset's own statistics, which no list holds.
        unit, digits = (1, draw.randint(3, 6)) if form.startswith("unit") else (255, draw.randint(1, 4))
        mean, std = ([round(unit * draw.uniform(*ends), digits) for _ in "rgb"] for ends in ((0.3, 0.6), (0.15, 0.35)))
    precision = "float64" if form != "mmcv" and draw.random() < 0.25 else "float32"
    return Normalize(form=form, mean=mean[0] if grey else mean, std=std[0] if grey else std, precision=precision)
