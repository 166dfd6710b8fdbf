"""The presets. Each reproduces a preprocessing script of the Ascend ModelZoo."""

from dataclasses import replace

from fastbin._base import checks
from fastbin._recipe.recipe import Recipe
from fastbin._recipe.variants import Moment, resized, with_moments
from fastbin._steps.box_warp import BoxWarp
from fastbin._steps.framing import Crop, Flip, Pad
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Arithmetic, Cast, Normalize
from fastbin._steps.resize import Resize
from fastbin._steps.spec import Size
from fastbin._steps.tiles import Tiles
from fastbin._steps.warp import Warp

_IMAGENET = Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_HALF = Normalize(mean=0.5, std=0.5)
_SHORT_256 = Resize(mode="short-side", side=256)
_CENTRE_224 = Crop(width=224, height=224)
_MMCV = Normalize(form="mmcv", mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))
_PERSON = BoxWarp(width=192, height=256)
_COVER = "max(240 / h, 320 / w)"

PRESETS = {
    "retinamask": Recipe(
        steps=[
            Resize(mode="fit", width=1344, height=1344),
            Normalize(form="plain", mean=(102.9801, 115.9465, 122.7717), precision="float64"),
            Pad(width=1344, height=1344),
        ],
        channels="bgr",
    ),
    "pamtri": Recipe(steps=[Resize(resampler="opencv-linear", width=256, height=256), _IMAGENET], decoder="opencv"),
    "facenet": Recipe(steps=[Normalize(form="plain", mean=127.5, std=128)]),
    "bit": Recipe(steps=[Resize(width=128, height=128), _HALF]),
    "imagenet": Recipe(steps=[_SHORT_256, _CENTRE_224, _IMAGENET]),
    "imagenet-bicubic": Recipe(steps=[replace(_SHORT_256, resampler="pillow-bicubic"), _CENTRE_224, _IMAGENET]),
    "inception": Recipe(
        steps=[Resize(mode="short-side", side=342), Crop(width=299, height=299, rounding="down"), _HALF]
    ),
    "aipp": Recipe(steps=[_SHORT_256, Crop(width=256, height=256)], layout="hwc", dtype="uint8"),
    "reid": Recipe(steps=[Resize(width=128, height=256), _IMAGENET]),
    "mlperf": Recipe(
        steps=[replace(_SHORT_256, resampler="opencv-area"), replace(_CENTRE_224, rounding="down")],
        decoder="opencv",
        layout="hwc",
        dtype="uint8",
    ),
    "yolo": Recipe(
        steps=[
            Resize(resampler="opencv-linear", mode="fit", width=640, height=640, rounding="half-even"),
            Pad(width=640, height=640, align="center", fill=114),
            Normalize(),
        ],
        decoder="opencv",
    ),
    "mmdet": Recipe(
        steps=[
            Resize(resampler="opencv-linear", mode="fit", width=1216, height=1216, rounding="half-up"),
            _MMCV,
            Pad(width=1216, height=1216, align="center"),
        ],
        decoder="opencv",
    ),
    "detectron": Recipe(
        steps=[
            Resize(resampler="opencv-linear", mode="detectron", side=800, max_side=1333),
            Normalize(form="plain", mean=(103.53, 116.28, 123.675)),
            Pad(width=1344, height=1344),
        ],
        decoder="opencv",
        channels="bgr",
    ),
    "dbnet": Recipe(
        steps=[
            Cast(),
            Resize(resampler="opencv-linear", width=1280, height=736),
            Arithmetic(operation="subtract", value=(122.67891434, 116.66876762, 104.00698793), precision="float64"),
            Arithmetic(operation="divide", value=255),
        ],
        decoder="opencv",
        channels="bgr",
    ),
    "centernet": Recipe(
        steps=[
            Warp(width=512, height=512),
            Normalize(
                mean=(0.40789655, 0.44719303, 0.47026116), std=(0.2886383, 0.27408165, 0.27809834), precision="float64"
            ),
        ],
        decoder="opencv",
        channels="bgr",
    ),
    "superpoint": Recipe(
        steps=[
            Grey(method="opencv-swapped"),
            Crop(width=f"trunc(320 / {_COVER})", height=f"trunc(240 / {_COVER})", left=0, top=0),
            Resize(resampler="opencv-area", width=320, height=240),
            Normalize(),
        ],
        decoder="opencv",
    ),
    "srcnn": Recipe(
        steps=[
            replace(_SHORT_256, resampler="pillow-bicubic"),
            Crop(width=256, height=256),
            Resize(resampler="pillow-bicubic", width=128, height=128),
            Resize(resampler="pillow-bicubic", width=256, height=256),
            Grey(method="weighted", weights=(64.738, 129.057, 25.064)),
            Arithmetic(operation="divide", value=256),
            Arithmetic(operation="add", value=16),
            Arithmetic(operation="divide", value=255),
        ],
        layout="cwh",
    ),
    "swin-tiles": Recipe(
        steps=[
            Resize(resampler="opencv-linear", mode="capped", side=512, max_side=2048, rounding="half-up"),
            _MMCV,
            Tiles(width=512, height=512, stride=384),
        ],
        decoder="opencv",
    ),
    "hrnet": Recipe(steps=[_PERSON, _IMAGENET], decoder="opencv-no-exif"),
    "hrnet-mirrored": Recipe(steps=[_PERSON, Flip(), _IMAGENET], decoder="opencv-no-exif"),
}
PRESET_NAMES = tuple(PRESETS)


def preset(name: str, *, size: int | Size | None = None, mean: Moment = None, std: Moment = None) -> Recipe:
    """A preset's recipe. `size` sets its final (longer) side, or its width and height, and scales its other lengths.

    `mean` and `std` take the place of the preset's own, in the same units and channel order.
    """
    checks.choice("the preset", name, PRESETS)
    recipe = PRESETS[name] if size is None else resized(name, PRESETS[name], size)
    return recipe if mean is None and std is None else with_moments(name, recipe, mean, std)
