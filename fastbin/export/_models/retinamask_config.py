"""The settings that shape RetinaMask, and how its YAML configuration gives them."""

import ast
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fastbin._base.errors import RefusedError
from fastbin._base.text import read_text
from fastbin.export._describe import indented_list

UNITS_BY_BODY = {"R-50-FPN": (3, 4, 6, 3), "R-101-FPN": (3, 4, 23, 3)}
PYRAMID_LEVELS = 5
POOLER_SCALES = (0.125, 0.0625, 0.03125)


@dataclass(frozen=True, kw_only=True)
class RetinaMaskConfig:
    """The defaults are the ModelZoo's retinanet_mask_R-50-FPN_2x_adjust_std011_ms.yaml."""

    body: str = "R-50-FPN"
    pyramid_width: int = 256
    stride_in_1x1: bool = True
    groups: int = 1
    width_per_group: int = 64
    stem_width: int = 64
    stage1_width: int = 256
    classes_with_background: int = 81
    tower_depth: int = 4
    anchor_sizes: tuple[float, ...] = (32, 64, 128, 256, 512)
    anchor_strides: tuple[float, ...] = (8, 16, 32, 64, 128)
    aspect_ratios: tuple[float, ...] = (0.5, 1, 2)
    octave: float = 2
    scales_per_octave: int = 3
    detections: int = 1000
    mask_channels: int = 81
    pooler_resolution: int = 14
    pooler_sampling_ratio: int = 2
    canonical_level: int = 4
    mask_tower_widths: tuple[int, ...] = (256, 256, 256, 256)

    @property
    def classes(self) -> int:
        return self.classes_with_background - 1

    @property
    def anchors_per_cell(self) -> int:
        return len(self.aspect_ratios) * self.scales_per_octave


@dataclass(frozen=True)
class _Rule:
    wanted: str
    holds: Callable[[Any], bool]


def _whole(least: int) -> _Rule:
    return _Rule(f"a whole number of {least} or more", lambda value: type(value) is int and value >= least)


def _one_of(*choices: object) -> _Rule:
    return _Rule(" or ".join(map(repr, choices)), lambda value: value in choices)


def _list_of(item: _Rule, length: int | None = None) -> _Rule:
    def holds(value: Any) -> bool:
        return isinstance(value, tuple) and 0 < len(value) == (length or len(value)) and all(map(item.holds, value))

    return _Rule(f"a list of {length or 'one or more'} values, each {item.wanted}", holds)


_COUNT = _whole(1)
_POSITIVE = _Rule("a number above 0", lambda value: type(value) in (int, float) and 0 < value < math.inf)
_MASK_HEAD = "MODEL.ROI_MASK_HEAD"

# Each key's field of RetinaMaskConfig (None where only one network is implemented) and its allowed values.
_KEYS: dict[str, tuple[str | None, _Rule]] = {
    "MODEL.META_ARCHITECTURE": (None, _one_of("RetinaNet")),
    "MODEL.MASK_ON": (None, _one_of(True)),
    "MODEL.SPARSE_MASK_ON": (None, _one_of(False)),
    "MODEL.USE_GN": (None, _one_of(False)),
    "MODEL.BACKBONE.CONV_BODY": ("body", _one_of(*UNITS_BY_BODY)),
    "MODEL.BACKBONE.OUT_CHANNELS": ("pyramid_width", _COUNT),
    "MODEL.RESNETS.STRIDE_IN_1X1": ("stride_in_1x1", _one_of(True, False)),
    "MODEL.RESNETS.NUM_GROUPS": ("groups", _COUNT),
    "MODEL.RESNETS.WIDTH_PER_GROUP": ("width_per_group", _COUNT),
    "MODEL.RESNETS.STEM_OUT_CHANNELS": ("stem_width", _COUNT),
    "MODEL.RESNETS.RES2_OUT_CHANNELS": ("stage1_width", _COUNT),
    "RETINANET.RETINANET_ON": (None, _one_of(True)),
    "RETINANET.BACKBONE": (None, _one_of("p3p7")),
    "RETINANET.NUM_CLASSES": ("classes_with_background", _whole(2)),
    "RETINANET.NUM_CONVS": ("tower_depth", _whole(0)),
    "RETINANET.ANCHOR_SIZES": ("anchor_sizes", _list_of(_POSITIVE, PYRAMID_LEVELS)),
    "RETINANET.ANCHOR_STRIDES": ("anchor_strides", _list_of(_POSITIVE, PYRAMID_LEVELS)),
    "RETINANET.ASPECT_RATIOS": ("aspect_ratios", _list_of(_POSITIVE)),
    "RETINANET.OCTAVE": ("octave", _POSITIVE),
    "RETINANET.SCALES_PER_OCTAVE": ("scales_per_octave", _COUNT),
    "RETINANET.PRE_NMS_TOP_N": ("detections", _COUNT),
    "MODEL.ROI_HEADS.USE_FPN": (None, _one_of(True)),
    "MODEL.ROI_BOX_HEAD.NUM_CLASSES": ("mask_channels", _whole(2)),
    f"{_MASK_HEAD}.FEATURE_EXTRACTOR": (None, _one_of("MaskRCNNFPNFeatureExtractor")),
    f"{_MASK_HEAD}.PREDICTOR": (None, _one_of("MaskRCNNC4Predictor")),
    f"{_MASK_HEAD}.POOLER_SCALES": (None, _one_of(POOLER_SCALES)),
    f"{_MASK_HEAD}.POOLER_RESOLUTION": ("pooler_resolution", _COUNT),
    f"{_MASK_HEAD}.POOLER_SAMPLING_RATIO": ("pooler_sampling_ratio", _whole(0)),
    f"{_MASK_HEAD}.CANONICAL_LEVEL": ("canonical_level", _whole(0)),
    f"{_MASK_HEAD}.CONV_LAYERS": ("mask_tower_widths", _list_of(_COUNT)),
}

# What the training code assumes for a key that a file leaves out, where the ModelZoo's file differs.
_TRAINING_DEFAULTS: dict[str, object] = {
    "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
    "MODEL.MASK_ON": False,
    "MODEL.BACKBONE.CONV_BODY": "R-50-C4",
    "MODEL.BACKBONE.OUT_CHANNELS": 1024,
    "RETINANET.RETINANET_ON": False,
    "MODEL.ROI_HEADS.USE_FPN": False,
    f"{_MASK_HEAD}.FEATURE_EXTRACTOR": "ResNet50Conv5ROIFeatureExtractor",
    f"{_MASK_HEAD}.POOLER_SCALES": (0.0625,),
    f"{_MASK_HEAD}.POOLER_SAMPLING_RATIO": 0,
}


def read_config(path: Path) -> RetinaMaskConfig:
    given = _settings(_read_yaml(path))
    settings = {**_TRAINING_DEFAULTS, **given}
    fields = {}
    problems = []
    for key, (field, rule) in _KEYS.items():
        if key not in settings:
            continue
        if not rule.holds(settings[key]):
            state = "is" if key in given else "is not set, which means"
            problems.append(f"{key} {state} {settings[key]!r}; it must be {rule.wanted}")
        elif field:
            fields[field] = settings[key]
    config = RetinaMaskConfig(**fields)
    if config.mask_channels < config.classes_with_background:
        problems.append(
            f"MODEL.ROI_BOX_HEAD.NUM_CLASSES is {config.mask_channels}; it must be at least "
            f"RETINANET.NUM_CLASSES ({config.classes_with_background}), so that every label has a mask"
        )
    if problems:
        raise RefusedError(
            f"{path} describes a network that fastbin cannot export",
            f"Correct it, or leave out --cfg_path for the ModelZoo's configuration.\n{indented_list('keys', problems)}",
        )
    return config


def _read_yaml(path: Path) -> dict[Any, Any]:
    # YAML forbids the control characters that a comment in a legacy encoding can turn into.
    text = re.sub("[\x80-\xa0]", " ", read_text(path))
    try:
        document = yaml.safe_load(text.expandtabs())
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        advice = "Replace its tabs with spaces" if "\n\t" in text else "Correct it"
        raise RefusedError(f"{path} is not valid YAML{place}: {cause}. {advice}") from error
    if not isinstance(document, dict):
        raise RefusedError(f"{path} has no MODEL and RETINANET sections", "Give the training configuration")
    return document


def _settings(section: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """The keys that shape the network, by dotted name."""
    settings = {}
    for name, value in section.items():
        key = f"{prefix}{name}"
        if key in _KEYS:
            settings[key] = _literal(value)
        elif isinstance(value, dict) and any(known.startswith(f"{key}.") for known in _KEYS):
            settings.update(_settings(value, f"{key}."))
    return settings


def _literal(value: Any) -> Any:
    # Tuples are written in round brackets, which YAML reads as text.
    if isinstance(value, str):
        with suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(value)
    return tuple(value) if isinstance(value, list) else value
