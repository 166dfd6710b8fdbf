"""`run -- COMMAND`: results are of one model, whole, and replace nothing of the user's."""

import errno
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import fastbin
from fastbin._infer import chunk_files
from fastbin._infer.answers import first_difference
from fastbin._store.result_record import read_result_record
from fastbin._system.memory import MemoryBudget
from tests.infer.test_infer import save_doubler
from tests.infer.test_run import FLAGS, RECIPE, RUNNER, calls, has_tensors, results, wanted
from tests.support import images, start, tensors, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def capsys(capfd):
    return capfd


def shell(body, *words):
    """A command that does this for each input `$f`. `$r` is the start of its results' paths."""
    loop = f'for f in "$1"/*.bin; do r="$2/$(basename "$f" .bin)"; {body}; done'
    return ["--", "sh", "-c", loop, "sh", "{inputs}", "{outputs}", *words]


def report(result):
    assert result.code == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("word", ["m/weights", "--model=m/weights", "m", "go.sh"])
def test_a_named_file_that_changed_is_refused_even_if_one_batch_does_not_show_it(cli, word):
    images("src", 2)
    os.mkdir("m")
    Path("m/weights").write_bytes(b"\0one")
    os.symlink("m/weights", "m.om")
    Path("go.sh").write_text("exec runner m.om")
    call = ("run src out --json", FLAGS, shell('echo 1 > "$r"', word))
    assert report(cli(*call))["run"] == 2
    Path("m/weights").write_bytes(b"\0one")
    assert report(cli(*call))["kept"] == 2
    Path("m/weights").write_bytes(b"\0two")
    for _ in range(2):
        refusal = cli(*call)
        assert refusal.code == 2 and "has changed" in refusal.err and "--same-model" in refusal.err
    assert report(cli(call[0], "--same-model", *call[1:]))["kept"] == report(cli(*call))["kept"] == 2


def test_a_model_that_no_argument_names_is_found_out_by_its_answer(cli, monkeypatch):
    images("src", 2)
    call = (FLAGS, shell('echo $MODEL > "$r.txt"'))
    monkeypatch.setenv("MODEL", "1000")
    cli("run src out", *call)
    monkeypatch.setenv("MODEL", "1001")
    refusal = cli("run src out --same-model", *call)
    assert refusal.code == 2 and "now gives another 000.txt" in refusal.err
    assert cli("run src out --overwrite", *call).code == 0 and Path("out/001.txt").read_text() == "1001\n"


def test_a_log_that_the_command_writes_is_no_part_of_the_model(cli):
    images("src", 7)
    Path("a.log").touch()
    call = (FLAGS, shell('echo 1 > "$r"; echo "$f" >> "$3"', "a.log"))
    assert [report(cli("run src out --json", *call))["run"] for _ in range(3)] == [7, 0, 0]
    cli("run src other", *call)
    assert read_result_record(Path("out")).same_model(read_result_record(Path("other"))) is True


def test_a_model_that_is_replaced_during_the_run_ends_it(cli):
    images("src", 7)
    Path("model").write_text("1")
    swap = 'cat "$3" > "$r.txt"; case $f in *004.bin) echo 2 > "$3";; esac'
    result = cli("run src out", FLAGS, shell(swap, "model"))
    assert result.code == 1 and "model has changed" in result.err
    assert [path.read_text() for path in Path("out").glob("*.txt")] == ["1"] * 3


@pytest.mark.parametrize(("words", "same"), [("a", True), ("copy", True), ("b", False), ("a --device=1", None)])
def test_the_record_tells_whether_two_folders_are_of_one_model(cli, words, same):
    images("src", 1)
    for name, content in {"a": "1", "copy": "1", "b": "2"}.items():
        Path(name).write_text(content)
    cli("run src query", FLAGS, shell('echo 1 > "$r"', "a"))
    cli("run src gallery", FLAGS, shell('echo 1 > "$r"', *words.split()))
    assert read_result_record(Path("query")).same_model(read_result_record(Path("gallery"))) is same


@pytest.mark.parametrize(
    ("dtype", "noise"), [("f4", 0), ("f4", 1e-5), ("f4", 2e-2), ("f2", 1e-2), ("f8", 1e-9), ("i1", 0.02), ("txt", 1e-2)]
)
def test_a_devices_noise_is_allowed_for_and_another_model_is_not(dtype, noise):
    chance = np.random.default_rng(0)
    model, other = chance.normal(size=(2, 100))

    def answer(values):
        values = 20 * (values + noise * chance.normal(size=100))
        if dtype == "txt":
            return {"a_0.txt": " ".join(map(str, values)).encode()}
        return {"a_0.bin": values.astype(dtype).tobytes()}

    assert first_difference(answer(model), lambda: answer(model)) is None
    assert first_difference(answer(model), lambda: answer(other))


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "f4"])
def test_the_next_class_is_no_noise(dtype):
    old, new = ({"a_0.bin": np.array([value]).astype(dtype).tobytes()} for value in (900, 901))
    assert first_difference(old, lambda: new) == "a_0.bin"


def test_a_killed_runs_command_cannot_write_into_the_next_run(cli):
    images("src", 2)
    old = 'touch began; until [ -e go ]; do sleep .02; done; echo OLD > "$r.txt"; touch ended'
    with start("run", "src", "out", *FLAGS.split(), *shell(old)) as process:
        wait_until(Path("began").exists)
        process.kill()
        process.wait()
        new = 'echo NEW > "$r.txt"; touch go; until [ -e ended ]; do sleep .02; done; sleep .1'
        assert cli("run src out --overwrite", FLAGS, shell(new)).code == 0
    assert [path.read_text() for path in Path("out").glob("*.txt")] == ["NEW\n"] * 2 and not has_tensors()


@pytest.mark.parametrize("size", [0, 8])
def test_an_empty_or_cut_result_of_a_command_is_made_again(cli, size):
    images("src", 5)
    once = f'n=40; case $f in *001.bin) mkdir failed && n={size};; esac; head -c $n "$f" > "$r"_0.bin'
    assert report(cli("run src out --json", FLAGS, shell(once)))["run"] == 5
    assert [len(content) for content in tensors("out").values()] == [40] * 5


def test_a_result_that_stays_empty_fails_but_an_output_may_vary_in_size(cli):
    images("src", 5)
    Path("full").touch()
    command = shell('n=40; case $f in *001.bin) [ -e full ] && n=0;; esac; head -c $n "$f" > "$r"_0.bin')
    result = cli("run src out", FLAGS, command)
    assert result.code == 1 and "001_0.bin" in result.err and len(tensors("out")) == 4
    os.remove("full")
    assert report(cli("run src out --json", FLAGS, command))["run"] == 1
    boxes = shell('head -c $(basename "$f" .bin) "$f" > "$r"_0.bin; : > "$r"_1.txt')
    assert [report(cli("run src boxes --json", FLAGS, boxes))["run"] for _ in range(2)] == [5, 0]


@pytest.mark.parametrize("digests", [True, False])
def test_damaged_results_are_made_again_even_without_digests(cli, digests):
    images("src", 5)
    save_doubler("N, 3, 128, 128")
    call = f"run src out --onnx m.onnx --json {RECIPE}"
    cli(call)
    good = tensors("out")
    for log in () if digests else Path("out/.fastbin/finished").iterdir():
        lines = (json.loads(line) | {"digests": {}, "arrays": {}} for line in log.read_text().splitlines())
        log.write_text("".join(json.dumps(line) + "\n" for line in lines))
    whole = good["000_0.bin"]
    for number, content in enumerate([b"", whole[:100], bytes(len(whole)), whole[:-4096] + bytes(4096)]):
        Path(f"out/00{number}_0.bin").write_bytes(content)
    assert report(cli(call))["run"] == 4 and tensors("out") == good


def test_a_users_file_is_replaced_only_when_asked(cli):
    images("src", 2)
    os.mkdir("out")
    Path("out/001.txt").write_text("truth")
    call = (FLAGS, shell('echo guess > "$r.txt"'))
    for _ in range(2):
        refusal = cli("run src out", *call)
        assert refusal.code == 2 and "001.txt" in refusal.err and Path("out/001.txt").read_text() == "truth"
    assert cli("run src out --overwrite", *call).code == 0 and Path("out/001.txt").read_text() == "guess\n"
    Path("out/000.txt").write_text("corrected")
    assert cli("run src out", *call).code == 2 and Path("out/000.txt").read_text() == "corrected"


def test_a_model_does_not_replace_a_file_that_came_into_its_folder(cli):
    images("src", 2)
    save_doubler("N, 3, 128, 128")
    cli("convert src bins", RECIPE)
    cli("infer m.onnx bins out --limit 1")
    Path("out/001_0.bin").write_text("mine")
    assert cli("infer m.onnx bins out").code == 2 and Path("out/001_0.bin").read_text() == "mine"


@pytest.mark.parametrize(("folder", "suffix"), [("src", "jpg"), ("src", "png"), ("src/out", "png"), ("out", "txt")])
def test_no_input_is_replaced_and_no_picture_joins_the_source(cli, folder, suffix):
    images("src", 1)
    os.mkdir("out")
    Path("out/000.txt").write_text("settings")
    before = [(path, path.read_bytes()) for path in sorted(Path().glob("**/000.*"))]
    assert cli("run src", folder, "--overwrite", FLAGS, shell(f'echo 1 > "$r.{suffix}"', "out/000.txt")).code == 2
    assert [(path, path.read_bytes()) for path in sorted(Path().glob("**/000.*"))] == before


@pytest.mark.parametrize("place", ["", "--chunks-on-disk"])
@pytest.mark.parametrize("mapped", [1, 1 << 30])
@pytest.mark.parametrize(
    "abuse", ['rm "$f"', ': > "$f"', 'echo x >> "$f"', 'printf xxxx 1<> "$f"', 'chmod 0 "$f"', 'mv "$f" "$f.old"']
)
def test_a_command_that_spoils_its_inputs_spoils_no_later_ones(cli, monkeypatch, abuse, mapped, place):
    monkeypatch.setattr(chunk_files, "_MAPPED_BYTES", mapped)
    images("src", 11)
    flags = "--batch-size 2"
    command = shell(f'cp "$f" "$r.bin"; {abuse}')
    assert cli("run src out --max-disk 1M", RECIPE, flags, place, command).code == 0 and not has_tensors()
    cli("convert src stored", RECIPE, flags)
    assert tensors("out") == tensors("stored")


@pytest.mark.parametrize("mapped", [1, 1 << 30])
@pytest.mark.parametrize("keep", ["nothing", "link", "open"])
def test_files_are_used_again_unless_the_command_kept_them(cli, monkeypatch, mapped, keep):
    monkeypatch.setattr(chunk_files, "_MAPPED_BYTES", mapped)
    images("src", 9)
    flags = f"{RECIPE} --format npy"
    cli("convert src stored", flags)
    stored = {path.name: path.read_bytes() for path in Path("stored").glob("*.npy")}
    seen, kept = set(), {}
    give_back = chunk_files.ChunkMaker.give_back

    def as_a_command_may(maker, chunk):
        for path in chunk.folder.glob("*.npy"):
            assert path.read_bytes() == stored[path.name]
            seen.add(path.stat().st_ino)
            if keep == "link":
                os.link(path, chunk.folder.parent / path.name)
                assert all(each.read_bytes() == stored[each.name] for each in chunk.folder.parent.glob("*.npy"))
            elif keep == "open":
                kept[path.name] = os.open(path, os.O_RDONLY)
        give_back(maker, chunk)

    monkeypatch.setattr(chunk_files.ChunkMaker, "give_back", as_a_command_may)
    command = ["--", "sh", "-c", 'sleep .1; cp "$0"/*.npy "$1"', "{inputs}", "{outputs}"]
    assert cli("run src out --max-disk 1400k", flags, command).code == 0
    assert len(seen) == (6 if keep == "nothing" else 9)
    for name, descriptor in kept.items():
        with open(descriptor, "rb") as file:
            assert file.read() == stored[name]


def test_the_disk_is_used_where_memory_has_no_room_or_fills_up(cli, monkeypatch):
    images("src", 7)
    write = chunk_files._ChunkFile.write

    def write_until_full(file, *parts):
        if file.path.startswith("/dev/shm") and file.path.endswith("004.bin"):
            raise OSError(errno.ENOSPC, "No space left on device", file.path)
        write(file, *parts)

    monkeypatch.setattr(chunk_files._ChunkFile, "write", write_until_full)
    done = report(cli("run src out --json", FLAGS, RUNNER))
    assert done["limited_by"] in ("model", "reading", "decoding") and 0 < done["model_share"] <= 1
    assert [call["at"].startswith(os.getcwd()) for call in calls()] == [False, True, True]
    assert results() == wanted(cli)
    monkeypatch.setattr("fastbin._infer.chunk_sizes.memory_budget", lambda: MemoryBudget(10**6))
    cli("run src small", FLAGS, RUNNER)
    assert [call["at"].startswith(os.getcwd()) for call in calls()] == [True] * 3


def test_a_chunk_is_a_tensor_folder_that_side_files_describe(cli):
    images("src", 4)
    save_doubler("N, 3, 128, 128")
    script = 'cat $(cat list) > /dev/null && "$0" -m fastbin infer m.onnx "$1" "$2" -q'
    command = ["--", "sh", "-c", script, sys.executable, "{inputs}", "{outputs}"]
    assert cli("run src out --list-file list", RECIPE, command).code == 0
    fastbin.run("src", "direct", fastbin.preset("imagenet", size=128), model="m.onnx")
    assert tensors("out") == tensors("direct")


@pytest.mark.parametrize(("quick_seconds", "expected"), [(1000, [1] * 8), (0, [1, 1, 3, 3])])
def test_chunks_grow_to_the_budget_once_a_call_is_slow(cli, monkeypatch, quick_seconds, expected):
    monkeypatch.setattr("fastbin._infer.chunk_sizes._FIRST_BYTES", 1)
    monkeypatch.setattr("fastbin._infer.chunk_sizes._QUICK_CALLS", 1000)
    monkeypatch.setattr("fastbin._infer.chunk_sizes._QUICK_SECONDS", quick_seconds)
    images("src", 8)
    Path("overlap").touch()
    assert cli("run src out", FLAGS, RUNNER).code == 0
    assert [len(call["names"]) for call in calls()] == expected
