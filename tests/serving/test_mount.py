"""Real mounts, compared with what `convert` writes."""

import contextlib
import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastbin
from fastbin._store.history import History
from tests.infer.test_infer import save_doubler
from tests.support import ENVIRONMENT, finish, images, save, start, tensors

pytestmark = pytest.mark.slow

SMALL = "--preset imagenet --size 16"
needs_fuse = pytest.mark.skipif(
    not (shutil.which("fusermount3") and os.access("/dev/fuse", os.R_OK | os.W_OK)), reason="FUSE cannot be used here"
)


def is_mounted():
    return f" {os.path.abspath('mnt')} " in Path("/proc/mounts").read_text()


@contextlib.contextmanager
def mounted(flags, source="src"):
    process = start("mount", source, "mnt", *flags.split())
    try:
        assert process.stdout.readline().startswith("ready: mnt has"), finish(process)
        yield process
    finally:
        process.kill()
        process.communicate()
        if is_mounted():
            subprocess.run(["fusermount3", "-uz", "mnt"], check=True)


def end(process):
    process.terminate()
    return finish(process)


def listing(folder):
    return {path.name: (path.stat().st_size, path.stat().st_mode) for path in Path(folder).glob("[!.]*")}


@needs_fuse
@pytest.mark.parametrize(
    "flags",
    [
        f"{SMALL} --batch-size 3 --format npy",
        f"{SMALL} --batch-size 3 --last-batch short --dtype float16 --limit 5",
        "--preset facenet --names path --format npy",
        "--preset swin-tiles --size 16 --limit 5",
    ],
)
def test_files_and_side_files_are_those_of_convert(cli, flags):
    images("src/cats", 7)
    flags += " --info-file info --label-file mnt/notes/labels --list-file list --geometry-file geometry"
    side_files = [Path(name) for name in ("info", "mnt/notes/labels", "list", "geometry")]

    def seen():
        output = fastbin.open_output("mnt")
        files = {name: (output[name].shape, output.sources(name), output.labels(name)) for name in output}
        contents = {path: path.read_bytes() for path in [*Path("mnt").glob("*.???"), *side_files]}
        attributes = {name: listing("mnt")[name] for name in files}
        return files, attributes, contents, Path("mnt/.fastbin/manifest.json").read_text()

    with mounted(flags) as process:
        served = seen()
        assert cli("verify mnt").code == 0
        assert end(process)[0] == 0
    for path in side_files:
        path.unlink(missing_ok=True)
    assert cli("convert src mnt", flags).code == 0
    assert served == seen()


@needs_fuse
def test_any_order_parts_and_maps_by_many_readers_in_less_memory_than_they_have_open(cli):
    images("src", 12)
    flags = "--preset imagenet --size 320"  # A file takes several of the kernel's requests.
    cli("convert src stored", flags)
    stored = tensors("stored")

    def read(seed):
        chance = random.Random(seed)
        for name in chance.sample(sorted(stored), 12) if seed else sorted(stored):
            with open(f"mnt/{name}", "rb", buffering=0) as file:
                at = chance.randrange(len(stored[name]))
                assert os.pread(file.fileno(), 70_001, at) == stored[name][at : at + 70_001]
                assert os.pread(file.fileno(), 1, len(stored[name])) == b""
                assert file.read() == stored[name]

    with mounted(f"{flags} --memory 3M") as process, ThreadPoolExecutor(4) as pool:
        maps = {name: np.memmap(f"mnt/{name}", mode="r") for name in stored}
        list(pool.map(read, range(4)))
        assert {name: array.tobytes() for name, array in maps.items()} == stored
        del maps
        for change in (lambda: open("mnt/000.bin", "r+b"), lambda: os.remove("mnt/000.bin")):  # noqa: SIM115
            with pytest.raises(OSError, match="Read-only"):
                change()
        assert not Path("mnt/absent.bin").exists()
        assert end(process)[0] == 0


@needs_fuse
def test_a_function_with_varying_shapes_is_served(here):
    paths = images("src", 4)
    with mounted("--function numpy:array --format npy") as process:
        assert all(np.array_equal(np.load(f"mnt/{path.stem}.npy"), Image.open(path)) for path in paths)
        assert end(process)[0] == 0


@needs_fuse
def test_infer_and_show_see_no_difference(cli):
    images("src", 5)
    save_doubler("2, 3, 16, 16")
    cli("convert src stored", SMALL)
    with mounted(SMALL):
        for folder in ("mnt", "stored"):
            assert cli(f"infer m.onnx {folder} {folder}-results").code == 0
            assert cli(f"show {folder}/003.bin -o {folder}.png").code == 0
    assert len(tensors("mnt-results")) == 5 and tensors("mnt-results") == tensors("stored-results")
    assert Path("mnt.png").read_bytes() == Path("stored.png").read_bytes()


@needs_fuse
@pytest.mark.parametrize("flags", [SMALL, "--preset facenet"])
def test_bad_images_fail_at_open_and_are_named(cli, flags):
    paths = images("src", 6, (200, 150))
    cli("convert src stored", flags)
    paths[1].write_bytes(paths[1].read_bytes()[:2000])
    paths[2].write_text("no image")
    with mounted(flags) as process:
        assert listing("mnt").keys() == listing("stored").keys()
        paths[3].unlink()
        fastbin.open_output("mnt")
        save(paths[4], 300, 250)
        for name in ("001.bin", "002.bin", "003.bin", "004.bin"):
            with pytest.raises(OSError) as failure:
                os.open(f"mnt/{name}", os.O_RDONLY)
            assert failure.value.errno == errno.EIO
        assert Path("mnt/005.bin").read_bytes() == Path("stored/005.bin").read_bytes()
        code, out, err = end(process)
    assert code == 1 and "4 image(s) failed" in out
    assert [err.count(path.name) for path in paths] == [0, 1, 1, 1, 1, 0] and "Traceback" not in err


@needs_fuse
@pytest.mark.parametrize("way", ["SIGINT", "SIGTERM", "SIGHUP", "-u", "-uz"])
def test_it_ends_and_leaves_no_mount(here, way):
    images("src", 1)
    with mounted(SMALL) as process:
        readers = [] if way == "-u" else [os.open("mnt/000.bin", os.O_RDONLY)]  # They do not hold it up.
        if way.startswith("-"):
            subprocess.run(["fusermount3", way, "mnt"], check=True)
        if way != "-u":
            process.send_signal(getattr(signal, way, signal.SIGINT))
        code, out, err = finish(process)
        with contextlib.suppress(OSError):
            list(map(os.close, readers))
        assert (code, err, is_mounted()) == (0, "", False) and out.startswith("unmounted mnt")
    assert [path.name for path in Path().glob("mnt/*")] == [".fastbin"] * len(readers)


@needs_fuse
def test_a_live_and_a_stale_mount_are_refused_with_the_fix(cli):
    images("src", 1)
    with mounted(SMALL) as process:
        assert "end the mount that is there" in cli("mount src mnt", SMALL).err
        process.kill()
        process.wait()
        result = cli("mount src mnt", SMALL)
        assert result.code == 2 and "stale mount" in result.err
        subprocess.run(result.err.partition("run: ")[2].split(), check=True)
        assert not is_mounted()


@needs_fuse
def test_the_clipped_share_counts_a_file_once_however_often_it_is_made(cli):
    images("src", 3)
    flags = "--preset imagenet --size 512 --dtype int8 --scale 0.005"
    share = json.loads(cli("convert src stored --json", flags).out)["outputs"][0]["clipped_share"]
    with mounted(f"{flags} --memory 1M") as process:
        for name in ("000", "001", "000", "002", "000"):
            Path(f"mnt/{name}.bin").read_bytes()
        assert share > 0 and f"{share:.3%} of their values were clipped" in end(process)[1]


@needs_fuse
def test_the_atc_flag_is_told_when_it_is_ready(here):
    images("src", 1)
    process = start("mount", "src", "mnt", *SMALL.split(), "--aipp-config", "a.cfg")
    try:
        assert process.stdout.readline().endswith("if atc gets --insert_op_conf=a.cfg\n")
    finally:
        end(process)


@needs_fuse
def test_json_says_when_it_is_ready_and_how_it_went(here):
    images("src", 2)
    process = start("mount", "src", "mnt", *SMALL.split(), "--json")
    try:
        ready = json.loads(process.stdout.readline())
        Path("mnt/001.bin").read_bytes()
    finally:
        out = end(process)[1]
    assert (ready["ready"], ready["files"]) == (True, 2)
    assert json.loads(out) == {"ok": True, "opened": 1, "failures": []}


@needs_fuse
@pytest.mark.parametrize(
    ("words", "message"),
    [("src", "src is not empty"), ("src/000.jpg", "Not a directory"), ("mnt --memory 1k", "use --memory 1M or more")],
)
def test_wrong_call_is_refused(cli, words, message):
    images("src", 1)
    result = cli("mount src", words, SMALL)
    assert result.code == 2 and message in result.err


def test_without_fuse_it_points_to_run(cli, monkeypatch):
    images("src", 1)
    monkeypatch.setitem(sys.modules, "mfusepy", None)
    result = cli("mount src mnt", SMALL)
    assert result.code == 2 and "[mount]" in result.err and "fastbin run" in result.err
    process = start("mount", "src", "mnt", *SMALL.split(), environment=ENVIRONMENT | {"FUSE_LIBRARY_PATH": "absent.so"})
    code, _, err = finish(process)
    assert code == 2 and "install fuse3" in err and "fastbin run" in err


@needs_fuse
def test_an_image_that_changed_after_its_tensor_was_made_is_not_served(here):
    paths = [save(f"src/{seed}.bmp", seed=seed) for seed in range(3)]
    with mounted(SMALL) as process:
        before = tensors("mnt")
        times = paths[1].stat()
        for path in paths[:2]:
            save(path, seed=9)
        os.utime(paths[1], ns=(times.st_atime_ns, times.st_mtime_ns))
        paths[2].touch()
        for name in ("0.bin", "1.bin"):
            with pytest.raises(OSError, match="Input/output"):
                Path("mnt", name).read_bytes()
        assert Path("mnt/2.bin").read_bytes() == before["2.bin"]
        code, _, err = end(process)
    assert code == 1 and "0.bmp: it changed" in err and "1.bmp: it changed" in err


@needs_fuse
def test_the_record_stays_for_scoring_and_the_folder_can_be_mounted_again(cli):
    for label in range(2):
        save(f"src/{label}/{label}.png", seed=label)
    os.mkdir("results")
    for label in range(2):
        with mounted(SMALL):  # It is killed at the end.
            Path(f"mnt/{label}.bin").read_bytes()
        np.float32([0.75, 0.25]).tofile(f"results/{label}_0.bin")
    assert os.listdir("mnt") == [".fastbin"]
    assert fastbin.score("top-k", "results", inputs="mnt")["top1"] == 0.5
    with mounted(SMALL) as process:
        tensors("mnt")
        assert end(process)[0] == 0
    assert fastbin.score("top-k", "results", inputs="mnt")["top1"] == 0.5
    with mounted("--preset imagenet --size 8") as process:
        assert len(Path("mnt/0.bin").read_bytes()) == 768 and end(process)[0] == 0
    assert History(Path("mnt")).names == ["0.bin"]
