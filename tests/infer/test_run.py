import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from fastbin._store.recorded import open_record
from tests.infer.test_infer import save_doubler
from tests.support import digests, finish, images, save, start, tensors, wait_until

RECIPE = "--preset imagenet --size 128"  # 196,608 bytes.
FLAGS = f"{RECIPE} --max-disk 1400k"  # Three files in a chunk.
RUNNER = ["--", sys.executable, "-S", str(Path(__file__).with_name("runner.py")), "{inputs}", "{outputs}"]


@pytest.fixture
def capsys(capfd):
    """The command needs a real stderr."""
    return capfd


def calls():
    found = [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]
    os.remove("calls.jsonl")
    return found


def chunks():
    return [" ".join(name.removesuffix(".bin") for name in call["names"]) for call in calls()]


def results(suffix="_0.bin"):
    return {path.name.replace(suffix, ".bin"): path.read_text() for path in Path("out").glob(f"*{suffix}")}


def wanted(cli, flags=""):
    cli("convert src stored", RECIPE, flags)
    return digests("stored")


def has_tensors():
    """Of a run in this folder, on the disk or in memory."""
    manifests = Path("/dev/shm").glob("fastbin-chunks_*/*/.fastbin/manifest.json")
    with contextlib.suppress(FileNotFoundError):
        if any(os.getcwd() + "/" in path.read_text() for path in manifests):
            return True
    return any(Path("out/.fastbin").glob("run_*"))


@pytest.mark.parametrize("runner", [RUNNER, ["--onnx", "m.onnx"]])
def test_the_clipped_share_and_the_atc_flag_are_told_as_by_convert(cli, runner):
    images("src", 20)
    save_doubler("1, 3, 128, 128")
    flags = f"{FLAGS} --dtype int8 --scale 0.005"
    converted = cli(f"convert src stored {RECIPE} --dtype int8 --scale 0.005 --json")
    share = json.loads(converted.out)["outputs"][0]["clipped_share"]
    assert json.loads(cli("run src out --json", flags, runner).out)["clipped_share"] == share > 0
    assert f"{share:.3%} of their values were clipped" in cli("run src out --overwrite", flags, runner).out
    assert "atc gets --insert_op_conf=a.cfg" in cli("run src other --aipp-config a.cfg", FLAGS, runner).out


def test_results_summaries_and_record_of_all_chunks_are_kept(cli):
    images("src/cats", 8)
    result = cli("run src out --json --label-file labels", FLAGS, RUNNER, ["_0.bin", "$HOME; *"])
    assert result.code == 0 and json.loads(result.out)["run"] == 8
    assert results() == wanted(cli, "--label-file stored.txt") and not has_tensors()
    assert [call["words"] for call in calls()] == [["$HOME; *"]] * 3
    summaries = sorted(Path("out").rglob("summary.json"))
    assert [name for path in summaries for name in json.loads(path.read_text())] == sorted(results())
    assert Path("labels").read_text() == Path("stored.txt").read_text()
    ours, theirs = open_record("out"), open_record("stored")
    assert ours.holds_results and not ours.shortfall() and ours.recipe == theirs.recipe
    assert [ours.samples(name) for name in ours.names] == [theirs.samples(name) for name in theirs.names]


def test_the_next_chunk_is_made_meanwhile_and_both_fit_the_budget(cli):
    images("src", 6)
    Path("overlap").touch()
    assert cli("run src out", FLAGS, RUNNER).code == 0
    assert calls()[0]["bytes"] == 6 * 196_608 <= 1_400_000


@pytest.mark.parametrize(
    ("flags", "model", "expected"),
    [
        ("--names index", "--model-batch 2", ["0 1", "2 3", "4 5", "6 7", "8 9", "10 11"]),
        ("--batch-size 3 --last-batch short --limit 11", "", ["0", "1", "2", "3"]),
        ("--limit 4", "", ["000 001 002", "003"]),
    ],
)
def test_chunks_hold_whole_batches_under_the_names_of_the_whole_job(cli, flags, model, expected):
    images("src", 12)
    assert cli("run src out", FLAGS, flags, model, RUNNER).code == 0
    assert chunks() == expected and results() == wanted(cli, flags)


@pytest.mark.parametrize("suffix", ["_output_0.txt", ".bin.out", "-boxes.npy"])
def test_other_ways_to_name_a_result(cli, suffix):
    for seed, name in enumerate(("a", "a_1", "b")):
        save(f"src/{name}.jpg", seed=seed)
    assert cli("run src out", FLAGS, RUNNER, suffix).code == 0
    assert results(suffix) == wanted(cli)
    assert json.loads(cli("run src out --json", FLAGS, RUNNER, suffix).out)["kept"] == 3


@pytest.mark.parametrize(("fault", "message"), [("fail", "exited with 3"), ("skip", "first 004.bin, without a result")])
def test_a_failure_stops_the_run_and_the_same_call_resumes(cli, fault, message):
    images("src", 8)
    Path(f"{fault}-004.bin").touch()
    result = cli("run src out", FLAGS, RUNNER)
    assert result.code == 1 and message in result.err and not has_tensors()
    assert chunks() == ["000 001 002", "003 004 005"] and len(results()) == 3
    os.remove(f"{fault}-004.bin")
    assert cli("run src out", FLAGS, RUNNER).code == 0
    assert chunks() == ["000", "003 004 005", "006 007"] and results() == wanted(cli)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupt_reaches_the_command_and_the_run_resumes(cli, number):
    images("src", 8)
    Path("hang-004.bin").touch()
    with start("run", "src", "out", *FLAGS.split(), *RUNNER) as process:
        try:
            wait_until(Path("hanging").exists)
            assert "another run is writing" in cli("run src out", FLAGS, RUNNER).err
        finally:
            process.send_signal(number)
        if number == signal.SIGKILL:
            os.kill(calls()[-1]["pid"], number)
        else:
            assert finish(process)[0] == 130 and Path("interrupted").exists() and not has_tensors()
    os.remove("hang-004.bin")
    assert json.loads(cli("run src out --json", FLAGS, RUNNER).out)["kept"] == 3
    assert results() == wanted(cli) and not has_tensors()


def test_results_follow_the_source_and_a_bad_image_costs_only_its_own(cli):
    paths = images("src", 6)
    cli("run src out", FLAGS, RUNNER)
    calls()
    paths[0].unlink()
    paths[2].write_text("no image")
    save(paths[4], seed=99)
    result = cli("run src out", FLAGS, RUNNER)
    assert result.code == 1 and "002.jpg" in result.err
    assert chunks() == ["001", "004"] and results() == wanted(cli)
    assert list(open_record("out").names) == sorted(results())
    assert "a different run: the command was" in cli("run src out", FLAGS, RUNNER, ".txt").err
    cli("run src out --overwrite", FLAGS, RUNNER, ".txt")
    assert not results() and results(".txt") == wanted(cli)


@pytest.mark.parametrize("runner", [RUNNER, ["--onnx", "m.onnx"]])
def test_the_images_content_decides_what_is_run_again(cli, runner):
    def run(source):
        return json.loads(cli("run", source, "out --json", FLAGS, runner).out)["run"]

    save_doubler("N, 3, 128, 128")
    paths = [save(f"src/{seed}.bmp", seed=seed) for seed in range(3)]
    assert run("src") == 3
    before, times = Path("out/1_0.bin").read_bytes(), paths[1].stat()
    save(paths[1], seed=9)
    os.utime(paths[1], ns=(times.st_atime_ns, times.st_mtime_ns))
    assert run("src") == 1 and Path("out/1_0.bin").read_bytes() != before
    shutil.copytree("src", "copy", copy_function=shutil.copyfile)
    assert run("copy") == 0


def test_a_result_does_not_replace_that_of_an_earlier_chunk(cli):
    for seed, name in enumerate(("a", "b", "c.1", "c.2")):
        save(f"src/{name}.jpg", seed=seed)
    for _ in range(2):
        result = cli("run src out", FLAGS, RUNNER)
        assert result.code == 1 and "c.1.bin and c.2.bin both gave c_0.bin" in result.err
    assert results()["c.bin"] == wanted(cli)["c.1.bin"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give either --onnx"),
        (["--onnx", "m.onnx", *RUNNER], "give either --onnx"),
        (["--", "cp {inputs} {outputs}"], "no shell is used"),
        (RUNNER[:-1], "the command has no {outputs}"),
        (["--max-disk", "100k", *RUNNER], "use --max-disk 1M or more"),
        (["--batch-size", "2", "--model-batch", "3", *RUNNER], "cannot fill a batch of 3"),
    ],
)
def test_wrong_call_is_refused(cli, words, message):
    images("src", 1)
    result = cli("run src out", RECIPE, words)
    assert result.code == 2 and message in result.err and not Path("out").exists()


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ("2, 3, 128, 128", RECIPE),
        ("4, 3, 128, 128", f"{RECIPE} --batch-size 2 --last-batch short --format npy"),
        ("N, 3, H, W", "--preset facenet"),
        ("2, 3, 128, 128", f"{RECIPE} --pixel-format nv12"),
    ],
)
def test_onnx_gives_what_infer_gives_from_stored_tensors(cli, shape, flags):
    paths = images("src/cats", 7)
    save_doubler(shape)
    cli("convert src stored", flags)
    assert cli("infer m.onnx stored inferred").code == 0
    whole = paths[3].read_bytes()
    paths[3].write_bytes(whole[:700])
    result = cli("run src out --onnx m.onnx", flags)
    assert result.code == 1 and "003.jpg" in result.err
    assert len(tensors("out")) == len(tensors("inferred")) - 1
    paths[3].write_bytes(whole)
    assert json.loads(cli("run src out --onnx m.onnx --json", flags).out)["run"] == 1
    assert tensors("out") == tensors("inferred") and not has_tensors()
    ours, theirs = open_record("out"), open_record("inferred")
    assert not ours.shortfall()
    assert [ours.samples(name) for name in ours.names] == [theirs.samples(name) for name in theirs.names]
