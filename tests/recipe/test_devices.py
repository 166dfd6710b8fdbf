"""Quantised tensors, NV12 and NV21, AIPP files, and their pictures."""

import json
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from PIL import Image

import fastbin
from fastbin import Crop, Normalize, Pad, Recipe, Resize
from fastbin._recipe.devices import model_input
from fastbin._steps.grey import Grey
from fastbin._steps.normalize import Arithmetic
from tests.support import images, noise, tensors

SMALL = "--preset imagenet --size 32"
BGR_LETTERBOX = Recipe(
    steps=[
        Resize(mode="fit", width=36, height=30),
        Pad(width=36, height=30, fill=(10, 100, 200)),
        Normalize(form="plain", mean=(103.53, 116.28, 123.675), std=(57, 58, 59)),
    ],
    channels="bgr",
)
WHOLE_MEAN = Recipe(
    steps=[Crop(width=20, height=20), Normalize(form="plain", mean=(104, 117, 123)), Pad(width=24, height=22)],
    channels="bgr",
)
GREY = Recipe(
    steps=[
        Grey(),
        Crop(width=9, height=7),
        Arithmetic(operation="subtract", value=20),
        Arithmetic(operation="divide", value=64),
    ]
)


def quantize_linear(values, scale, zero_point, dtype):
    """ONNX Runtime's own."""
    constants = {"scale": np.array(scale, np.float32), "zero": np.array(zero_point, dtype)}
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", ["x", *constants], ["y"])],
        "quantise",
        [helper.make_tensor_value_info("x", 1, None)],
        [helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": values})[0]


@given(
    st.sampled_from([fastbin.preset(name, size=24) for name in ("imagenet", "retinamask", "srcnn")] + [Recipe()]),
    st.sampled_from([2.0, 0.5, 1 / 127, 1 / 255]) | st.floats(0.001, 3),
    st.integers(0, 255),
    st.sampled_from(["int8", "uint8"]),
)
def test_quantising_is_onnx_quantize_linear(recipe, scale, zero_point, dtype):
    pixels, zero_point = noise(41, 29), zero_point + np.iinfo(dtype).min
    ours = replace(recipe, dtype=dtype, scale=scale, zero_point=zero_point)(pixels)
    assert ours.tobytes() == quantize_linear(recipe(pixels), scale, zero_point, dtype).tobytes()


@pytest.mark.parametrize(
    ("preset", "quantising"),
    [
        ("imagenet --writer write", "int8 --scale 0.01 --zero-point -5"),
        ("imagenet --writer mmap --layout hwc", "uint8 --scale 0.01 --zero-point 100"),
        ("yolo --writer direct", "int8 --scale 0.003 --zero-point 0"),
        ("yolo --layout hwc --mean 0.4,0.5,0.6", "uint8 --scale 0.002 --zero-point 0"),
        ("retinamask", "uint8 --scale 0.5 --zero-point 0"),
        ("srcnn", "int8 --scale 0.004 --zero-point 0"),
        ("imagenet", "int8 --scale 0.03 --zero-point 0"),
    ],
)
def test_the_clipped_share_is_counted_exactly(cli, preset, quantising):
    images("in", 5)
    assert cli(f"convert in floats --size 40 --preset {preset}").code == 0
    values = np.frombuffer(b"".join(tensors("floats").values()), np.float32)
    dtype, _, scale, _, zero_point = quantising.split()
    rounded = np.rint(values / np.float32(scale)) + int(zero_point)
    stored = quantize_linear(values, float(scale), int(zero_point), dtype)
    command = f"convert in out --size 40 --preset {preset} --dtype {quantising}"
    share = json.loads(cli(command, "--json").out)["outputs"][0]["clipped_share"]
    assert b"".join(tensors("out").values()) == stored.tobytes()
    assert share == (rounded != stored).mean() and (share == 0) == (scale == "0.03")
    assert "clipped" not in cli(command).out
    assert (f"{share:.3%} of their values were" if share else "no value was") in cli(command, "--overwrite").out
    assert cli("verify out").code == 0


def test_a_cluster_reports_the_clipped_share(here):
    from distributed import LocalCluster

    images("in", 9)
    recipe = replace(fastbin.preset("imagenet", size=32), dtype="int8", scale=0.01)
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        share = fastbin.convert("in", "out", recipe, scheduler=cluster.scheduler_address).clipped_share
    assert share == fastbin.convert("in", "local", recipe).clipped_share > 0


@pytest.mark.parametrize("form", ["nv12", "nv21"])
def test_yuv_is_opencvs_with_the_chroma_interleaved(cli, form):
    images("in", 3)
    assert cli("convert in rgb --preset yolo --size 36x24 --no-normalize --dtype uint8 --layout hwc").code == 0
    assert cli(f"convert in out --preset yolo --size 36x24 --pixel-format {form}").code == 0
    for name, rgb in fastbin.open_output("rgb").items():
        luma, u, v = np.split(cv2.cvtColor(np.array(rgb), cv2.COLOR_RGB2YUV_I420).ravel(), [36 * 24, 36 * 30])
        chroma = np.stack((u, v) if form == "nv12" else (v, u), 1)
        assert tensors("out")[name] == luma.tobytes() + chroma.tobytes()
    assert cli("verify out").code == 0
    Path("out/001.bin").write_bytes(tensors("out")["000.bin"])
    code, out, _ = cli("verify out")
    assert code == 1 and "differs: out/001.bin" in out


def as_aipp(config, content):
    """Height x width x channels, from nothing but the two files."""
    keys = dict(re.findall(r"(\w+): (\S+)", config))
    width, height = int(keys["src_image_size_w"]), int(keys["src_image_size_h"])
    data, swap = np.frombuffer(content, np.uint8).astype(int), keys.get("rbuv_swap_switch") == "true"
    if keys["input_format"] == "YUV420SP_U8":
        assert keys["csc_switch"] == "true"
        rows, columns = np.indices((height, width))
        pair = width * height + rows // 2 * width + columns // 2 * 2
        yuv = [data[rows * width + columns], data[pair + swap], data[pair + 1 - swap]]
        centred = [plane - int(keys[f"input_bias_{n}"]) for n, plane in enumerate(yuv)]
        mixed = [sum(int(keys[f"matrix_r{r}c{c}"]) * centred[c] for c in range(3)) >> 8 for r in range(3)]
        planes = np.clip(mixed, 0, 255)
    else:
        planes = data.reshape(height, width, {"RGB888_U8": 3, "YUV400_U8": 1}[keys["input_format"]]).transpose(2, 0, 1)
        planes = planes[::-1] if swap else planes
    terms = [[np.float32(keys[f"{key}_{n}"]) for key in ("min_chn", "var_reci_chn")] for n in range(len(planes))]
    return np.array([(p.astype(np.float32) - least) * gain for p, (least, gain) in zip(planes, terms, strict=True)])


@pytest.mark.parametrize("recipe", [fastbin.preset("imagenet", size=32), BGR_LETTERBOX, WHOLE_MEAN, GREY])
def test_the_aipp_file_finishes_the_recipe(here, recipe):
    (path,) = images("in", 1)
    assert fastbin.convert("in", "out", recipe, aipp_config="aipp.cfg").ok
    output = fastbin.open_output("out")
    device = as_aipp(Path("aipp.cfg").read_text(), tensors("out")["000.bin"])
    assert device.tobytes() == model_input(output.recipe, output["000.bin"]).tobytes()
    # The device multiplies where the recipe divides, so the two are compared as the levels that they stand for.
    table = replace(recipe, steps=[s for s in recipe.steps if isinstance(s, Normalize | Arithmetic)], channels="rgb")
    values = table(np.arange(256, dtype=np.uint8)[None])[: len(device), :, None]
    levels = [np.abs(tensor[..., None] - values).argmin(-1) for tensor in (device, recipe(path))]
    assert levels[0].tobytes() == levels[1].tobytes()


@pytest.mark.parametrize("form", ["nv12", "nv21"])
@pytest.mark.parametrize("channels", ["rgb", "bgr"])
def test_the_aipp_file_turns_yuv_back_into_the_colours(here, form, channels):
    Path("in").mkdir()
    Image.new("RGB", (8, 6), (200, 90, 30)).save("in/a.png")
    recipe = Recipe(steps=[Crop(width=4, height=2)], channels=channels, dtype="uint8", pixel_format=form)
    assert fastbin.convert("in", "out", recipe, aipp_config="aipp.cfg").ok
    device = as_aipp(Path("aipp.cfg").read_text(), tensors("out")["a.bin"])
    assert device[:, 0, 0].tolist() == [201, 90, 29][:: 1 if channels == "rgb" else -1]  # YUV (116, 88, 181).
    assert device.tobytes() == model_input(recipe, fastbin.open_output("out")["a.bin"]).tobytes()


def test_the_atc_flag_is_printed_and_the_file_verified(cli):
    images("in", 2)
    assert "'--insert_op_conf=my aipp.cfg'" in cli(f"convert in out {SMALL} --aipp-config", ["my aipp.cfg"]).out
    assert json.loads(cli(f"convert in out {SMALL} --aipp-config a --json").out)["atc_flag"] == "--insert_op_conf=a"
    assert cli("verify out").code == 0
    Path("a").write_text(Path("a").read_text().replace("123.675", "120"))
    assert cli("verify out").code == 1


def test_a_users_own_aipp_file_is_not_written_over(cli):
    images("in", 1)
    Path("mine.cfg").write_text(own := "aipp_op{\n  aipp_mode : static\n}\n")
    assert "give another name" in cli(f"convert in out {SMALL} --aipp-config mine.cfg").err
    assert Path("mine.cfg").read_text() == own


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--preset retinamask --aipp-config a", "no byte has that value"),
        ("--preset facenet --aipp-config a", "one size for all images"),
        ("--preset dbnet --aipp-config a", "float stage"),
        (f"{SMALL} --layout cwh --aipp-config a", "transpose"),
        (f"{SMALL} --mean -1 --aipp-config a", "mean of 0 to 255"),
        (f"{SMALL} --dtype float16 --aipp-config a", "must be uint8"),
        (f"{SMALL} --dtype uint8 --scale 1 --aipp-config a", "no pixel format"),
        ("--preset imagenet --size 33 --pixel-format nv12", "even sides"),
        (f"{SMALL} --scale 0.1", "int8 or uint8"),
        (f"{SMALL} --dtype int8 --scale 0", "above 0"),
        (f"{SMALL} --dtype int8 --scale nan", "finite"),
        (f"{SMALL} --dtype int8 --zero-point 3", "scale is missing"),
        (f"{SMALL} --dtype int8 --scale 1 --zero-point 128", "-128 to 127"),
    ],
)
def test_what_a_device_cannot_take_is_refused_before_any_work(cli, here, flags, cause):
    images("in", 1)
    code, _, err = cli(f"convert in out {flags}")
    assert code == 2 and cause in err
    assert [path.name for path in here.iterdir()] == ["in"]


def picture(cli, words):
    assert cli(f"show {words} -o shown.png").code == 0
    return np.asarray(Image.open("shown.png"))


@pytest.mark.parametrize("flags", ["--dtype int8 --scale 1 --zero-point -24", "--pixel-format rgb888"])
def test_show_draws_device_tensors_recorded_or_not(cli, flags):
    images("in", 1)
    recipe = "--preset detectron --size 48 --mean 104"
    cli(f"convert in floats {recipe}")
    cli(f"convert in out {recipe} {flags}")
    Path("foreign.bin").write_bytes(tensors("out")["000.bin"])
    wanted = picture(cli, "floats/000.bin")
    assert np.array_equal(picture(cli, "out/000.bin"), wanted)
    assert np.array_equal(picture(cli, f"foreign.bin {recipe} {flags}"), wanted)


def test_show_draws_yuv(cli):
    Path("in").mkdir()
    Image.new("RGB", (50, 40), (200, 90, 30)).save("in/a.png")
    cli(f"convert in out {SMALL} --pixel-format nv21")
    for words in ("out", "out/a.bin --shape 48,32,1 --dtype uint8 --pixel-format nv21"):
        assert np.array_equal(picture(cli, words), np.full((32, 32, 3), (201, 90, 29)))
    assert cli("show out/a.bin --shape 16,32,3 --dtype uint8 --pixel-format nv21").code == 2


def test_show_draws_the_first_images_of_a_folder(cli):
    paths = images("in", 18)
    cli("convert in out --preset facenet --names index")
    sheet = picture(cli, "out --limit 12")
    assert sheet.shape == (3 * 43 - 2, 4 * 48 - 2, 3)
    assert np.array_equal(sheet[2 * 43 :, 3 * 48 :][:41, :44], np.asarray(Image.open(paths[11])))
    assert len(cli("show out").out.splitlines()) == 16
    cli(f"convert in batches {SMALL} --batch-size 8")
    shown = json.loads(cli("show batches --limit 99 --json").out)
    assert (shown["images"], len(shown["files"])) == (18, 3)
    assert "holds no .bin" in cli("show in").err
