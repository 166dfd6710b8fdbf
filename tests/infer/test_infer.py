import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from fastbin._sources.sample import Sample
from fastbin._store.recorded import open_record
from tests.support import images, save

INFER = ("infer", "m.onnx", "bins", "out")


def save_model(graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]> model {graph}'), "m.onnx")


def save_doubler(shape, element="float"):
    save_model(f"({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Add(x, x) }}")


def save_batch_sum(batch):
    """Gives each sample back as two rows, and beside it the sum of its whole batch."""
    save_model(
        f"""(float[{batch}, 2] x) => (float[M, 1] rows, float[{batch}, 2] total) {{
            column = Constant<value = int64[2] {{-1, 1}}>()
            rows = Reshape(x, column)
            sum = ReduceSum(x)
            zeros = Sub(x, x)
            total = Add(zeros, sum)
        }}"""
    )


def write_tensors(files, dtype=np.float32, folder="bins"):
    Path(folder).mkdir(exist_ok=True)
    for name, values in files.items():
        with Path(folder, name).open("wb") as file:
            if name.lower().endswith(".npy"):
                np.save(file, np.array(values, dtype))
            else:
                file.write(np.array(values, dtype).tobytes())


def results():
    return {path.name: np.fromfile(path, np.float32).tolist() for path in Path("out").glob("[!.]*")}


def convert_two_images(run, *flags):
    Path("images").mkdir()
    for name, level in (("dark", 20), ("light", 90)):
        Image.new("RGB", (40, 30), (level,) * 3).save(f"images/{name}.png")
    run("convert", "images", "bins", *flags)


def test_results_are_named_up_to_the_first_dot_with_the_output_index(run):
    save_batch_sum(1)
    write_tensors({"a.jpg.bin": [1, 2], "B.BIN": [3, 4], "c.npy": [5, 6], "notes.txt": [0]})
    printed = run(*INFER)
    assert results() == {
        "a_0.bin": [1, 2],
        "a_1.bin": [3, 3],
        "B_0.bin": [3, 4],
        "B_1.bin": [7, 7],
        "c_0.bin": [5, 6],
        "c_1.bin": [11, 11],
    }
    assert "B_0.bin: rows, float32 2x1" in printed.out


@pytest.mark.parametrize(("batch", "flags"), [(2, ("--batch-axis", 0)), ("N", ("--batch_size", 2))])
def test_files_join_in_natural_order_and_the_padding_is_dropped(run, batch, flags):
    save_batch_sum(batch)
    write_tensors({"10.bin": [100, 200], "2.bin": [10, 20], "1.bin": [1, 2]})
    run(*INFER, *flags)
    assert results() == {
        "1_0.bin": [1, 2],
        "1_1.bin": [33, 33],
        "2_0.bin": [10, 20],
        "2_1.bin": [33, 33],
        "10_0.bin": [100, 200],
        "10_1.bin": [300, 300],
    }


@pytest.mark.parametrize("batch", [2, 4, 6, "N"])
def test_files_of_several_samples_and_a_short_last_one_keep_their_rows(run, batch):
    save_doubler(f"{batch}, 2")
    write_tensors({"0.bin": [1, 2, 3, 4], "1.npy": [[5, 6], [7, 8]], "2.bin": [9, 10]})
    run(*INFER)
    assert results() == {"0_0.bin": [2, 4, 6, 8], "1_0.bin": [10, 12, 14, 16], "2_0.bin": [18, 20]}


def test_dynamic_sides_come_from_npy_files(run):
    save_doubler("1, W")
    write_tensors({"a.npy": [1], "b.npy": [[1, 2, 3]]})
    run(*INFER)
    assert results() == {"a_0.bin": [2], "b_0.bin": [2, 4, 6]}


def test_limit_takes_the_first_files(run):
    save_doubler("1, 1")
    write_tensors({"9.bin": [1], "10.bin": [2]})
    run(*INFER, "--limit", 1)
    assert results() == {"9_0.bin": [2]}


@pytest.mark.parametrize(
    ("shape", "files", "dtype", "message"),
    [
        (
            "1, 3",
            {"a.bin": [1, 2, 3], "b.bin": [1, 2]},
            "f4",
            "b.bin holds 8 bytes where a sample of 3 has 12",
        ),
        ("1, 3", {"a.bin": []}, "f4", "a.bin holds 0 bytes"),
        ("3, 1", {"a.bin": [1, 2]}, "f4", "a.bin holds float32 2x1, but the model takes float32 3x1"),
        ("1, 2", {"a.npy": [1, 2]}, "i4", "a.npy holds int32 samples of 2, but the model takes float32 1x2"),
        (
            "N, 1, 2",
            {"a.npy": [[1], [2]]},
            "f4",
            "a.npy holds float32 samples of 2x1, but the model takes float32 Nx1x2",
        ),
        ("1, W", {"a.bin": [1]}, "f4", "convert with --format npy"),
        ("2, W", {"a.npy": [1], "b.npy": [1, 2]}, "f4", "cannot share a batch"),
        ("1, 1", {"a.1.bin": [1], "a.2.bin": [2]}, "f4", "would both give a_0.bin"),
        ("1, 1", {}, "f4", "bins holds no .bin or .npy file"),
    ],
)
def test_tensors_that_do_not_fit_are_refused_before_any_work(run, shape, files, dtype, message):
    save_doubler(shape)
    write_tensors(files, dtype)
    assert message in run(*INFER, code=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("shape", "element", "taken"),
    [("1, 3, 256, 256", "uint8", "uint8 1x3x256x256"), ("1, 64, 256, 3", "float", "float32 1x64x256x3")],
)
def test_manifest_exposes_a_wrong_layout_or_dtype_of_the_right_size(run, shape, element, taken):
    save_model(f"({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}")
    convert_two_images(run, "--preset", "aipp")
    assert f"dark.bin holds uint8 samples of 256x256x3, but the model takes {taken}" in run(*INFER, code=2).err


def test_manifest_gives_the_sides_of_a_dynamic_model(run):
    save_doubler("N, 3, H, W")
    convert_two_images(run, "--preset", "imagenet")
    assert "dark_0.bin: y, float32 1x3x224x224" in run(*INFER).out
    np.testing.assert_array_equal(results()["light_0.bin"], 2 * np.fromfile("bins/light.bin", np.float32))


def dequantised(values):
    save_model(
        """(int8[N] x) => (float[N] y) {
            scale = Constant<value = float {0.02}>()
            zero = Constant<value = int8 {-5}>()
            y = DequantizeLinear(x, scale, zero)
        }"""
    )
    return onnxruntime.InferenceSession("m.onnx").run(None, {"x": values.view(np.int8)})[0]


def as_aipp_would(values):
    """By the file that the device is given, and nothing of fastbin's."""
    keys = dict(re.findall(r"(\w+): (\S+)", Path("aipp.cfg").read_text()))

    def row(pattern):
        return np.array([keys[pattern.format(channel)] for channel in range(3)], np.float32)

    if keys.get("csc_switch") == "true":
        chroma = values[64:].reshape(4, 4, 2)[..., :: -1 if keys.get("rbuv_swap_switch") == "true" else 1]
        yuv = np.array([[values[at], *chroma[at // 16, at % 8 // 2]] for at in range(64)]) - row("input_bias_{}")
        values = np.stack([yuv @ row(f"matrix_r{each}c{{}}") // 256 for each in range(3)], 1).clip(0, 255)
    return ((values.reshape(64, 3) - row("min_chn_{}")) * row("var_reci_chn_{}")).T.ravel()


@pytest.mark.parametrize(
    ("flags", "device"),
    [
        ("--dtype float16", lambda values: values.view(np.float16).astype(np.float32)),
        ("--dtype int8 --scale 0.02 --zero-point -5", dequantised),
        ("--aipp-config aipp.cfg", as_aipp_would),
        ("--aipp-config aipp.cfg --pixel-format nv12", as_aipp_would),
        ("--aipp-config aipp.cfg --pixel-format nv21", as_aipp_would),
    ],
)
def test_a_devices_tensors_become_what_it_would_give_a_float32_model(run, flags, device):
    convert_six(run, *flags.split())
    wanted = {
        f"{path.stem}_0.bin": (2 * device(np.fromfile(path, np.uint8))).tolist() for path in Path("bins").glob("0*")
    }
    save_doubler("4, 3, 8, 8")
    run(*INFER)
    assert len(wanted) == 6 and results() == wanted
    save_doubler("4, 3, 9, 9")
    assert "which a device converts to float32 3x8x8" in run("infer", "m.onnx", "bins", "other", code=2).err


def test_a_model_of_the_tensors_own_type_gets_them_as_they_are(run):
    save_model("(uint8[N, 8, 8, 3] x) => (uint8[N, 8, 8, 3] y) { y = Identity(x) }")
    convert_six(run, "--aipp-config", "aipp.cfg")
    run(*INFER)
    assert Path("out/004_0.bin").read_bytes() == Path("bins/004.bin").read_bytes()


def test_output_without_a_batch_axis_is_written_whole_or_not_at_all(run):
    save_model("(float[2, 1] x) => (float[1, 1] y) { y = ReduceSum(x) }")
    write_tensors({"a.bin": [1, 2], "b.bin": [3]})
    assert "output 'y' of m.onnx is 1x1, and no axis was found" in run(*INFER, code=2).err
    assert not Path("out").exists()
    assert "which cannot be split among 2" in run(*INFER, "--batch-axis", 0, code=1).err
    assert results() == {"a_0.bin": [3]}


def test_earlier_results_need_overwrite_and_strangers_are_reported(run):
    save_doubler("1, 1")
    write_tensors({"a.bin": [1], "b.bin": [2]})
    write_tensors({"z_0.bin": [7]}, folder="out")
    assert "out already holds .bin files, such as z_0.bin" in run(*INFER, code=2).err
    assert "from another run (1)" in run(*INFER, "--overwrite").err
    write_tensors({"a.bin": [5]})
    assert "its input a.bin was different" in run(*INFER, code=2).err
    assert results() == {"a_0.bin": [2], "b_0.bin": [4], "z_0.bin": [7]}
    run(*INFER, "--overwrite", "--limit", 1)
    assert results() == {"a_0.bin": [10], "z_0.bin": [7]}


def convert_six(run, *flags, folder="bins"):
    if not Path("images").exists():
        images("images/cats", 6)
    run("convert", "images", folder, "--preset", "imagenet", "--size", 8, *flags)


def doubled(folder="bins"):
    return {f"{path.stem}_0.bin": (2 * np.fromfile(path, np.float32)).tolist() for path in Path(folder).glob("*.bin")}


@pytest.mark.parametrize("size", [(64, 16), (64, 64)])
def test_recorded_shape_is_refused_where_the_size_alone_would_pass(run, size):
    save_doubler("N, 3, 32, 32")
    images("images", 1, size)
    run("convert", "images", "bins", "--preset", "facenet")
    assert f"holds float32 samples of 3x{size[1]}x{size[0]}" in run(*INFER, code=2).err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: os.truncate("bins/1.bin", 768), "1.bin has 768 bytes, not 1,536"),
        (lambda: Path("bins/1.bin").write_bytes(bytes(1536)), "1.bin was changed after fastbin wrote it"),
        (lambda: shutil.copy("bins/1.bin", "bins/7.bin"), "7.bin is not one of the folder's recorded tensors"),
        (lambda: os.remove("bins/1.bin"), "holds 4 of its job's 6 images"),
    ],
)
def test_folder_that_differs_from_its_record_is_refused(run, damage, message):
    save_doubler("N, 3, 8, 8")
    convert_six(run, "--batch-size", 2)
    damage()
    assert message in run(*INFER, code=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize("names", ["stem", "index"])
def test_limit_needs_only_its_own_files(run, names):
    save_doubler("N, 3, 8, 8")
    convert_six(run, "--shard", "0/2", "--names", names)
    assert "add --partial" in run(*INFER, "--limit", 2, code=2).err
    run(*INFER, "--limit", 1)
    assert len(results()) == 1


def test_shards_go_into_one_result_folder_that_keeps_the_record(run):
    save_doubler("2, 3, 8, 8")
    for shard in (0, 1):
        assert shard == 0 or "3 of its job's 6" in open_record("out").shortfall()
        convert_six(run, "--shard", f"{shard}/2", folder=f"bins{shard}")
        assert "add --partial" in run("infer", "m.onnx", f"bins{shard}", "out", code=2).err
        assert not run("infer", "m.onnx", f"bins{shard}", "out", "--partial").err
    assert results() == doubled("bins0") | doubled("bins1")
    record = open_record("out")
    assert record.holds_results and record.shortfall() is None
    assert record.samples("005.bin") == [Sample("cats/005.jpg", 0, (45, 35))]


@pytest.mark.parametrize("recorded", [True, False])
def test_interrupted_run_resumes(run, monkeypatch, recorded):
    def interrupt(self, done, total):
        if done == 4:
            raise KeyboardInterrupt

    save_doubler("2, 3, 8, 8")
    convert_six(run)
    if not recorded:
        shutil.rmtree("bins/.fastbin")
    with monkeypatch.context() as patch:
        patch.setattr("fastbin._cli.messages.ProgressBar.__call__", interrupt)
        assert "run the same command again" in run(*INFER, code=130).err
    os.truncate("out/000_0.bin", 4)
    report = json.loads(run(*INFER, "--json").out)
    assert (report["run"], report["kept"]) == (3, 3)
    assert results() == doubled()


def test_results_follow_a_changed_source_but_not_another_model_or_recipe(run):
    save_doubler("N, 3, H, W")
    convert_six(run)
    run(*INFER)
    os.remove("images/cats/002.jpg")
    save("images/cats/004.jpg", seed=77)
    convert_six(run)
    assert json.loads(run(*INFER, "--json").out)["run"] == 1
    assert results() == doubled() and list(open_record("out").names) == list(open_record("bins").names)
    convert_six(run, "--size", 9, folder="other")
    assert "a different run: recipe step" in run("infer", "m.onnx", "other", "out", code=2).err
    save_doubler("1, 3, H, W")
    assert "a different run: the model's CRC-32 was" in run(*INFER, code=2).err
    Path("out/.fastbin/results.json").write_text('{"format": 3, "runner": {}}')
    assert "from a newer fastbin" in run(*INFER, "--overwrite", code=2).err


def test_other_weights_beside_the_same_graph_are_another_model(run):
    save_model("(float[1, 300] x) => (float[1, 300] y) { y = Mul(x, w) }")
    model = onnx.load("m.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, 2, np.float32), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data")
    write_tensors({"a.bin": [1] * 300})
    run(*INFER)
    np.full(300, 3, np.float32).tofile("m.onnx.data")
    assert "the model's CRC-32 was" in run(*INFER, code=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.onnx", "bins", "out"), "absent.onnx is not a file"),
        (("bins/a.bin", "bins", "out"), "onnxruntime cannot load bins/a.bin"),
        (("m.onnx", "absent", "out"), "absent cannot be read: No such file"),
        (("m.onnx", "bins", "bins", "--overwrite"), "bins holds input tensors"),
        (("m.onnx", "bins", "m.onnx"), "m.onnx cannot be created as a writable folder"),
        (("m.onnx", "bins", "out", "--batch_size", 4), "takes float32 1x1, so its batch cannot be 4"),
    ],
)
def test_wrong_call_is_refused(run, arguments, message):
    save_doubler("1, 1")
    write_tensors({"a.bin": [1]})
    assert message in run("infer", *arguments, code=2).err


def test_tensor_folder_one_level_down_is_pointed_out(run):
    save_doubler("1, 1")
    convert_two_images(run, "--preset", "aipp")
    assert ". holds no .bin or .npy file. Did you mean bins?" in run("infer", "m.onnx", ".", "out", code=2).err


def test_truncated_npy_is_refused(run):
    save_doubler("1, 2")
    write_tensors({"a.npy": [1, 2]})
    Path("bins/a.npy").write_bytes(Path("bins/a.npy").read_bytes()[:-1])
    assert "a.npy is not a complete numeric .npy file" in run(*INFER, code=2).err


def save_weighted(batch=2, width=2):
    save_model(
        f"""(float[{batch}, {width}] x, int64[{batch}, {width}] mask) => (float[{batch}, {width}] y) {{
            weights = Cast<to = 1>(mask)
            y = Mul(x, weights)
        }}"""
    )


@pytest.mark.parametrize("batch", [1, 2, "N"])
def test_several_inputs_take_a_folder_each_paired_in_order(run, batch):
    save_weighted(batch)
    write_tensors({"x1.bin": [1, 2], "x2.bin": [3, 4], "x10.bin": [5, 6]})
    write_tensors({"m1.bin": [1, 0], "m2.bin": [0, 2], "m10.npy": [3, 3]}, np.int64, "masks")
    run("infer", "m.onnx", "bins,masks", "out")
    assert results() == {"x1_0.bin": [1, 0], "x2_0.bin": [0, 8], "x10_0.bin": [15, 18]}


@pytest.mark.parametrize(
    ("batch", "width", "value", "expected"), [(2, 2, "3", [3, 6]), ("N", "W", "3", [3, 6]), ("N", 2, "5,7", [5, 14])]
)
def test_constant_fills_an_input(run, batch, width, value, expected):
    save_weighted(batch, width)
    write_tensors({"a.npy": [1, 2]})
    run(*INFER, "--constant", f"mask={value}")
    assert results() == {"a_0.bin": expected}


def test_scalar_input_needs_a_constant_and_a_folder_may_have_a_comma(run):
    save_model("(float scale, float[1, 2] x) => (float[1, 2] y) { y = Mul(x, scale) }")
    write_tensors({"a.bin": [1, 2]}, folder="a,b")
    assert "Add --constant scale=VALUE" in run("infer", "m.onnx", "a,b", "out", "--constant", "x=1", code=2).err
    run("infer", "m.onnx", "a,b", "out", "--constant", "scale=0.5")
    assert results() == {"a_0.bin": [0.5, 1]}


@pytest.mark.parametrize(
    ("masks", "arguments", "message"),
    [
        ({}, ("bins",), "takes x 2x2, mask 2x2, so it needs 2 of the tensor folders, not 1"),
        ({"a.bin": [1, 1]}, ("bins,masks",), "bins gives 2 of the tensor files and masks gives 1"),
        ({"b.bin": [1, 1], "c.bin": [1, 1]}, ("bins,masks",), "bins/a.bin (1x2) would be paired with masks/b.bin"),
        ({"a.bin": [1] * 4, "b.bin": [1] * 4}, ("bins,masks",), "would be paired with masks/a.bin (2x2)"),
        ({}, ("bins", "--constant", "musk=1"), "no input named 'musk'"),
        ({}, ("bins", "--constant", "mask=ones"), "is not a number"),
        ({}, ("bins", "--constant", "mask=0.5"), "int64, which cannot hold that"),
        ({}, ("bins", "--constant", "mask=1,2,3"), "3 numbers do not fill the last axis of 2x2"),
    ],
)
def test_inputs_that_do_not_pair_are_refused(run, masks, arguments, message):
    save_weighted()
    write_tensors({"a.bin": [1, 2], "b.bin": [3, 4]})
    write_tensors(masks, np.int64, "masks")
    assert message in run("infer", "m.onnx", arguments[0], "out", *arguments[1:], code=2).err
    assert not Path("out").exists()


@pytest.mark.parametrize(("batch", "width", "largest"), [(10**30, 1, "1,000,000"), (20_000, 1 << 16, "16,384")])
def test_huge_batch_is_refused(run, batch, width, largest):
    save_doubler(f"N, {width}")
    write_tensors({"a.bin": [0] * width})
    assert f"batch size of {largest} at most" in run(*INFER, "--batch_size", batch, code=2).err


def modules_loaded_by(*arguments):
    script = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from fastbin._cli import main; "
        "code = main(); print(*sys.modules); sys.exit(code)"
    )
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_converting_imports_neither_torch_nor_the_export_and_infer_needs_no_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Image.new("RGB", (40, 30)).save("images/a.jpg")
    converting = modules_loaded_by("convert", "images", "bins", "--preset", "imagenet")
    assert "numpy" in converting
    assert not converting & {"torch", "onnx", "onnxruntime", "fastbin.export"}
    save_doubler("1, 3, 224, 224")
    inferring = modules_loaded_by(*INFER)
    assert "onnxruntime" in inferring
    assert "torch" not in inferring
