"""`--model` against timm and transformers themselves."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoImageProcessor

import fastbin
from fastbin import RefusedError, from_model
from tests.support import images, noise, python, tensors

SIZES = [(101, 67), (47, 158), (64, 64), (33, 20), (150, 149)]
PROCESSORS = [
    "Beit",
    "Bit",
    "CLIP",
    "ConvNext",
    "DeiT",
    "Detr",
    "MobileNetV1",
    "MobileNetV2",
    "Segformer",
    "Siglip",
    "ViT",
]
# Those that a processor fails on must be refused.
SETTINGS = [
    {},
    {"size": 48, "crop_size": 41, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
    {"size": {"shortest_edge": 37}, "resample": 2, "do_center_crop": True, "crop_size": {"height": 30, "width": 35}},
    {"size": {"shortest_edge": 40}, "resample": 3, "do_center_crop": True, "crop_size": [45, 51]},
    {"size": {"height": 30, "width": 71}, "resample": 1, "do_center_crop": False},
    {"size": {"shortest_edge": 64, "longest_edge": 99}, "do_center_crop": None, "do_rescale": False},
    {"size": {"max_height": 50, "max_width": 61}, "do_center_crop": False, "do_pad": True, "pad_size": [56, 64]},
    {"size": 40, "default_to_square": False, "crop_size": 32, "rescale_factor": 1 / 127.5, "image_mean": 1.0},
    {"do_resize": False, "do_center_crop": True, "crop_size": 63, "do_normalize": False},
    {"size": 35, "crop_size": 35, "do_normalize": False, "rescale_factor": 0.013, "reduce_labels": True},
    {"size": 35, "crop_size": 20, "do_normalize": False, "do_rescale": False},
    {"size": {"longest_edge": 50}},
]
OWN_SETTINGS = [
    ("CLIP", {"use_square_size": True, "size": 50, "crop_size": 40}),
    ("ConvNext", {"size": 50, "crop_pct": 0.9}),
    ("ConvNext", {"size": 51, "crop_pct": 1.15}),
    ("Detr", {"size": 60, "max_size": 90}),
    ("Detr", {"size": 60, "max_size": 90, "pad_size": 96, "pad_and_return_pixel_mask": False}),
    ("Detr", {"size": 60, "max_size": 90, "pad_size": {"height": 96, "width": 91}}),
]


def model(folder, config=None, **processor):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    for name, table in (("config.json", config), ("preprocessor_config.json", processor)):
        if table:
            (folder / name).write_text(json.dumps(table))
    return folder


def processor_of(folder, backend="torchvision"):
    processor = AutoImageProcessor.from_pretrained(folder, backend=backend)
    return lambda image: np.asarray(processor(image)["pixel_values"][0])


def assert_same(recipe, function, sizes=SIZES, mode="RGB"):
    for seed, size in enumerate(sizes):
        image = Image.fromarray(noise(*size, seed))
        ours, theirs = recipe(image), np.asarray(function(image.convert(mode)))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (size, recipe)
        assert (ours.tobytes() == theirs.tobytes()) is True, (size, recipe)


@pytest.mark.parametrize("backend", ["torchvision", "pil"])
@pytest.mark.parametrize("kind", PROCESSORS)
@pytest.mark.slow
def test_a_processor_gives_the_bytes_of_transformers(tmp_path, kind, backend):
    compared = 0
    for settings in SETTINGS + [own for name, own in OWN_SETTINGS if name == kind]:
        folder = model(tmp_path, image_processor_type=f"{kind}ImageProcessor", **settings)
        try:
            theirs = processor_of(folder, backend)
            theirs(Image.new("RGB", (50, 40)))
        except (ValueError, AttributeError):
            with pytest.raises(RefusedError, match="--function"):
                from_model(folder, backend=backend)
            continue
        assert_same(from_model(folder, backend=backend), theirs, SIZES if settings else SIZES[:2])
        compared += 1
    assert compared >= 9


@pytest.mark.parametrize("kind", PROCESSORS)
@pytest.mark.slow
def test_transparency_is_laid_on_white_where_the_processor_does_that(cli, kind):
    rgba = Image.fromarray(np.dstack([noise(40, 30), noise(40, 30, 2)[..., 0]]))
    Path("in").mkdir()
    for name in ("RGBA.png", "RGBA.webp", "RGBA.tiff", "LA.png", "RGB.png", "L.png", "CMYK.jpg", "RGB.jpg"):
        rgba.convert(name.partition(".")[0]).save(f"in/{name.replace('.', '_')}{Path(name).suffix}")
    rgba.quantize(9).save("in/palette.png")
    rgba.convert("RGB").quantize(9).save("in/keyed.gif", transparency=2)
    rgba.convert("L").save("in/level.png", transparency=120)
    for number, setting in enumerate([{}, {"do_convert_rgb": kind not in ("Bit", "CLIP", "Siglip")}]):
        folder = model("net", image_processor_type=f"{kind}ImageProcessor", size=36, crop_size=32, **setting)
        processor = AutoImageProcessor.from_pretrained(folder)
        assert cli(f"convert in out{number} --model net").code == cli(f"verify out{number}").code == 0
        for path in Path("in").iterdir():
            image = Image.open(path) if processor.do_convert_rgb else Image.open(path).convert("RGB")
            wanted = processor(image)["pixel_values"][0].numpy().tobytes()
            assert Path(f"out{number}/{path.stem}.bin").read_bytes() == wanted, path
            assert from_model(folder)(Image.open(path)).tobytes() == wanted, path


@given(
    st.sampled_from(["Bit", "ConvNext", "DeiT", "Siglip"]),
    st.sampled_from(["torchvision", "pil"]),
    st.fixed_dictionaries(
        {"size": st.integers(8, 90), "crop_size": st.integers(1, 90), "resample": st.integers(1, 3)},
        optional={key: st.lists(st.floats(0.1, 2), min_size=3, max_size=3) for key in ("image_mean", "image_std")},
    ),
    st.tuples(st.integers(4, 300), st.integers(4, 300)),
)
def test_any_sizes_and_moments_give_the_bytes_of_transformers(tmp_path, kind, backend, settings, size):
    folder = model(tmp_path, image_processor_type=f"{kind}ImageProcessor", **settings)
    assert_same(from_model(folder, backend=backend), processor_of(folder, backend), [size])


@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "facebook/dinov2-small", "microsoft/resnet-50"])
def test_a_published_model_gives_the_bytes_of_its_processor(name):
    try:
        theirs = processor_of(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    assert_same(from_model(name), theirs, [(640, 427), (333, 500)])


def test_detr_sizes_are_those_of_transformers(tmp_path):
    from transformers.image_transforms import get_size_with_aspect_ratio

    from fastbin._steps.geometry import geometry_of

    steps = from_model(model(tmp_path, image_processor_type="DetrImageProcessor")).steps
    sizes = [
        (800, 286),
        (800, 800),
        (1334, 800),
        (477, 1334),
        *np.random.default_rng(0).integers(20, 2000, (1500, 2)).tolist(),
    ]
    for width, height in sizes:
        assert geometry_of(steps, width, height).size[::-1] == get_size_with_aspect_ratio((height, width), 800, 1333)


def test_a_file_that_names_no_processor_takes_that_of_the_model_type(tmp_path):
    from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES

    from fastbin._recipe.transformers import _MODEL_TYPES

    for kind, types in _MODEL_TYPES.items():
        for name in types.split():
            assert IMAGE_PROCESSOR_MAPPING_NAMES[name]["torchvision"] == f"{kind}ImageProcessor"
    folder = model(tmp_path, {"model_type": "resnet"}, size=40)
    assert_same(from_model(folder), processor_of(folder))


def test_old_names_and_a_nested_processor_are_read(tmp_path):
    folder = model(tmp_path, feature_extractor_type="DeiTFeatureExtractor", size=40, crop_size=30)
    assert_same(from_model(folder), processor_of(folder))
    nested = {"image_processor": {"image_processor_type": "SiglipImageProcessorFast", "size": [20, 30]}}
    (folder / "processor_config.json").write_text(json.dumps(nested))
    assert_same(from_model(folder), processor_of(folder))
    assert from_model(folder / "processor_config.json").shape == (3, 20, 30)
    assert from_model(folder / "preprocessor_config.json").shape == (3, 30, 30)


def timm_transform(folder):
    import timm.data
    from timm.models._hub import load_model_config_from_path

    config = load_model_config_from_path(folder)[0]
    return timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
def test_a_timm_model_gives_the_bytes_of_timm(tmp_path, crop_mode):
    filters = itertools.cycle(["bicubic", "bilinear", "lanczos", "nearest", "bicubic"])
    for size, share in itertools.product(
        [[3, 48, 48], [3, 64, 37], [3, 21, 80], [1, 33, 33]], [0.875, 0.95, 1.0, 1.15]
    ):
        config = {"input_size": size, "crop_pct": share, "crop_mode": crop_mode, "interpolation": next(filters)}
        config |= {"mean": [0.45], "std": [0.3]} if size[0] == 1 else {"std": [0.5, 0.25, 1.0]}
        folder = model(tmp_path, {"architecture": "resnet18", "pretrained_cfg": config})
        assert_same(from_model(folder), timm_transform(folder), mode="L" if size[0] == 1 else "RGB")


@pytest.mark.parametrize(
    "config",
    [
        {"pretrained_cfg": {}},
        {"input_size": [3, 40, 40], "crop_pct": 0.9, "labels": ["a"]},
        {"pretrained_cfg": {"input_size": [3, 40, 40], "fixed_input_size": True}, "model_args": {"img_size": [32, 64]}},
        {"pretrained_cfg": {"input_size": [3, 40, 40]}, "model_args": {"img_size": 64}},
        {"pretrained_cfg": {"fixed_input_size": True}, "model_args": {"img_size": 64, "dynamic_img_size": True}},
    ],
)
def test_timm_defaults_old_files_and_model_arguments(tmp_path, config):
    folder = model(tmp_path, {"architecture": "resnet18", **config})
    assert_same(from_model(folder), timm_transform(folder), SIZES[:2])


VIT = {"image_processor_type": "ViTImageProcessor"}


@pytest.mark.parametrize(
    ("config", "processor", "named"),
    [
        (None, {"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({"model_type": "levit"}, {"size": 224}, "levit"),
        (None, {"size": 224}, "image_processor_type"),
        ({"model_type": "bert"}, {}, "preprocessor_config.json"),
        (None, VIT | {"do_flip_channel_order": True}, "do_flip_channel_order"),
        (None, VIT | {"auto_map": {"AutoImageProcessor": "own.Processor"}}, "auto_map"),
        (None, VIT | {"resample": 5}, "resample"),
        (None, VIT | {"resample": 0}, "resample"),
        (None, VIT | {"do_resize": "false"}, "do_resize"),
        (None, VIT | {"size": "224"}, "size"),
        (None, VIT | {"rescale_factor": 0}, "rescale_factor"),
        (None, VIT | {"image_std": [1, 2]}, "image_std"),
        ({"pretrained_cfg": {"crop_mode": "rrc"}}, {}, "crop_mode"),
        ({"pretrained_cfg": {"interpolation": "hamming"}}, {}, "hamming"),
        ({"pretrained_cfg": {"crop_pct": "most"}}, {}, "crop_pct"),
        ({"pretrained_cfg": {"input_size": [4, 8, 8]}}, {}, "input_size"),
        ({"pretrained_cfg": {"sharpen": 1}}, {}, "sharpen"),
    ],
)
def test_what_is_unknown_is_refused_by_name(cli, config, processor, named):
    model("net", config, **processor)
    code, out, err = cli("presets --model net")
    assert (code, out) == (2, "")
    assert named in err and "net" in err and "--function" in err


def test_whole_numbers_may_have_a_point(here):
    assert from_model(model("a", **VIT, size=40.0, resample=3.0)) == from_model(model("b", **VIT, size=40, resample=3))
    assert from_model(model("c", {"pretrained_cfg": {"input_size": [3.0, 40.0, 32.0]}})).shape == (3, 40, 32)


def test_a_missing_or_broken_folder_is_refused(cli):
    assert "does not exist" in cli("presets --model ./absent").err
    (model("net") / "config.json").write_text("{")
    assert "net/config.json: not valid JSON" in cli("presets --model net").err
    assert "works only with --model" in cli("presets imagenet --model-backend pil").err


def test_a_name_is_looked_up_on_the_hub(cli, monkeypatch):
    import huggingface_hub

    folders = {"timm/net.a1": model("a", {"pretrained_cfg": {}}), "lab/net": model("b", **VIT)}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: folders[name])
    assert (
        from_model("net.a1")
        == from_model("timm:net.a1")
        == from_model("a")
        != from_model("b")
        == from_model("hf:lab/net")
    )
    code, _, err = cli("presets --model lab/other")
    assert code == 2 and "hf download" in err


@pytest.mark.parametrize("backend", ["torchvision", "pil"])
def test_convert_and_the_printed_recipe_write_the_processors_bytes(cli, backend):
    paths, folder = images("in", 3), model("net", image_processor_type="BitImageProcessor", size=36, crop_size=32)
    theirs = processor_of(folder, backend)
    wanted = {f"{path.stem}.bin": theirs(Image.open(path)).tobytes() for path in paths}
    assert cli(f"convert in out --model net --model-backend {backend}").code == 0
    Path("net.toml").write_text(cli(f"presets --model net --model-backend {backend}").out)
    assert fastbin.convert("in", "again", fastbin.load_recipe("net.toml")).ok
    assert tensors("out") == tensors("again") == wanted


def test_neither_torch_nor_transformers_is_imported(tmp_path):
    code = "import sys, fastbin; fastbin.from_model(sys.argv[1]); print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(python(code, model(tmp_path, **VIT)).stdout.split())
    assert "fastbin" in loaded and not loaded & {"torch", "timm", "transformers", "huggingface_hub"}
