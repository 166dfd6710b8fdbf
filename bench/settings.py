"""fastbin against itself: start-up, worker counts and dataset size."""

import json
import sys
import tempfile
from dataclasses import replace

from bench.harness import CACHE_BYTES, CPUS, FASTBIN, Program, Times, table


def startup(bench):
    one = bench.fastbin("coco", count=1)
    bench.output_of(one)
    programs = {
        "`fastbin --help`": Program([*FASTBIN, "--help"]),
        '`python -c "import cv2"`': Program([sys.executable, "-c", "import cv2"]),
        "`fastbin coco`, one image": one,
    }
    times, cold = bench.interleaved(programs, 0, runs=3 * bench.runs), Times()
    for _ in range(3):
        bench.clear()
        cache = tempfile.mkdtemp(dir=bench.scratch)
        cold.append(bench.seconds(replace(one, environment={"FASTBIN_CACHE_DIR": cache})))
    times["The same, compiling the kernels"] = cold
    return table(["", "Seconds"], [[name, f"{took:.2f}"] for name, took in times.items()])


def workers(bench):
    counts, rows = sorted({1, 2, CPUS, 32}), []
    for job in ("coco", "faces"):
        times = bench.interleaved({count: bench.fastbin(job, "--workers", count) for count in counts}, CACHE_BYTES[job])
        ratios = f"{times[1].median / times[2].median:.2f}", f"{times[32].median / times[CPUS].median:.2f}"
        rows.append([f"`{job}`", *(f"{took:.2f}" for took in times.values()), *ratios])
    peaks = [f"`{job}` {bench.peak_megabytes(bench.fastbin(job, '--workers', 32))}" for job in CACHE_BYTES]
    peaks.append(f"`coco --writer mmap` {bench.peak_megabytes(bench.fastbin('coco', '-j', 32, '--writer', 'mmap'))}")
    header = ["Seconds with workers:", *counts, "Time, 1 / 2", f"Time, 32 / {CPUS}"]
    return f"{table(header, rows)}\n\nPeak MB with 32 workers: {', '.join(peaks)}."


def scale(bench):
    """Tiny images and tensors, so that what is left is the cost per image of everything but the pixels."""
    from PIL import Image

    from bench.datasets import Datasets

    tiny = bench.scratch / "tiny"
    tiny.mkdir()
    for index, path in enumerate(bench.datasets.photographs[:100]):
        Image.open(path).convert("RGB").resize((16, 12)).save(tiny / f"{index}.jpg")
    small, rows = replace(bench, datasets=Datasets(sorted(tiny.iterdir()), tiny)), []
    programs = {count: small.fastbin("coco", "--input_size", 8, count=count) for count in (12_000, 120_000)}
    times = small.interleaved(programs, 2 << 30, runs=3)
    for count, program in programs.items():
        peak, again = small.peak_megabytes(program), Times(small.seconds(program) for _ in range(3))
        assert json.loads(small.output_of(Program([*program.words, "--json"])))["kept"] == count
        each = 1e6 * times[count].median / count
        rows.append(
            [
                f"{count:,}",
                f"{times[count]:.2f}",
                f"{each:.0f}",
                peak,
                f"{again:.2f}",
                small.peak_megabytes(program, fresh=False),
            ]
        )
    real = bench.interleaved({count: bench.fastbin("coco", count=count) for count in (1, 300)}, CACHE_BYTES["coco"])
    real_each = 1e6 * (real[300].median - real[1].median) / 299
    header = ["Images", "Seconds", "Microseconds each", "Peak MB", "Confirming it, s", "Peak MB"]
    share = f"A real COCO image takes {real_each:,.0f} microseconds, so bookkeeping is at most {each / real_each:.1%}."
    return f"{table(header, rows)}\n\n{share}"
