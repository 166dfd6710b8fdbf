"""Whole jobs against their rivals."""

import hashlib
import shutil
import sys

from bench.chart import bar_chart
from bench.datasets import COUNTS
from bench.harness import CACHE_BYTES, FASTBIN, OUT, ROOT, Program, optional, table

_FLOOR = "The floor"


def _race(bench, job, rivals):
    programs = {"fastbin": bench.fastbin(job)}
    for title, module, extra in [*rivals, (_FLOOR, "floor", None)]:
        if extra is None or optional(extra):
            programs[title] = bench.rival(module, job, extra and optional(extra))
    memory, exact = {}, {}
    for name, program in programs.items():
        memory[name] = bench.peak_megabytes(program)
        if name == "fastbin":
            # Ends the benchmark unless every file equals the reference, which the rivals are then held to.
            for manifest in (bench.scratch / OUT).rglob(".fastbin"):
                bench.output_of(Program([*FASTBIN, "verify", manifest.parent]))
            checked = _digests(bench.scratch / OUT)
            exact[name] = "yes"
        else:
            exact[name] = "n/a" if name == _FLOOR else "yes" if _digests(bench.scratch / OUT) == checked else "no"
    times = bench.interleaved(programs, CACHE_BYTES[job])
    rows = [
        [name, f"{took:.2f}", f"{took.median / times['fastbin'].median:.2f}", memory[name], exact[name]]
        for name, took in times.items()
    ]
    header = [f"`{job}`, {COUNTS[job]:,} images", "Seconds", "Time / fastbin's", "Peak MB", "Exact"]
    summary = f"fastbin takes {times['fastbin'].median / times[_FLOOR].median:.2f} times the floor."
    return f"{table(header, rows)}\n\n{summary}", times, exact


def _digests(output):
    """Digests, so that only one program's tensors exist at a time."""
    return {path.relative_to(output): hashlib.sha256(path.read_bytes()).digest() for path in output.rglob("*.bin")}


def coco(bench):
    rivals = [
        ("The script", "script", None),
        ("torchvision DataLoader", "dataloader", None),
        ("DALI on the CPU", "dali", "dali"),
        ("Tuned OpenCV", "opencv", None),
    ]
    text, times, exact = _race(bench, "coco", rivals)
    bars = [(name, COUNTS["coco"] / took.median, exact[name]) for name, took in times.items()]
    (ROOT / "docs/speed.svg").write_text(bar_chart(bars))
    return text


def imagenet(bench):
    rivals = [
        ("torchvision DataLoader", "dataloader", None),
        ("DataLoader on Pillow-SIMD", "dataloader", "pillow-simd"),
        ("DALI on the CPU", "dali", "dali"),
        ("Tuned OpenCV", "opencv", None),
    ]
    return _race(bench, "imagenet", rivals)[0]


def small(bench):
    rivals = [("torchvision DataLoader", "dataloader", None)]
    tables = [_race(bench, job, rivals)[0] for job in ("veri", "faces", "cifar10")]
    imports = bench.interleaved({"imports": Program([sys.executable, "-c", "import bench.rivals.dataloader"])}, 0)
    return "\n\n".join([*tables, f"Of each DataLoader run, {imports['imports']:.2f} s is importing torchvision."])


def sustained(bench):
    """One run each, with more output than the machine has memory."""
    import psutil

    count = int(psutil.virtual_memory().total * 1.3 / 17e6)
    if shutil.disk_usage(bench.scratch).free < count * 24e6:
        return f"Not run: {count:,} images need more free disk."
    programs = {"fastbin": bench.fastbin("coco", count=count)}
    programs |= {t: bench.rival(m, "coco", count=count) for t, m in (("Tuned OpenCV", "opencv"), (_FLOOR, "floor"))}
    times = {}
    for name, program in programs.items():
        with bench.ready_for(program, 0):
            times[name] = bench.seconds(program)
        print(f"  {name}: {times[name]:.1f} s", file=sys.stderr)
    bench.clear()
    rows = [[name, f"{t:.1f}", f"{count / t:.0f}", f"{t / times['fastbin']:.2f}"] for name, t in times.items()]
    return table([f"`coco`, {count:,} images", "Seconds", "Images/s", "Time / fastbin's"], rows)
