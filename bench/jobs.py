"""Whole jobs against their rivals."""

import shutil

from bench.chart import bar_chart
from bench.datasets import COUNTS
from bench.harness import FASTBIN, OUT, ROOT, Program, optional, table

_FLOOR, _LOADER, _DALI = "The floor", "torchvision DataLoader", "DALI on the CPU"
_CHECKED = {"coco": 24}
_SUSTAINED = 1500


def _programs(bench, job, rivals, count=None):
    programs = {"fastbin": bench.fastbin(job, count=count)}
    for title, module in (rivals | {_FLOOR: "floor"}).items():
        if title != _DALI or optional(module):
            programs[title] = bench.rival(module, job, optional(module), count)
    return programs


def _checked(bench, job, rivals):
    """Each program's peak memory, and whether it is exact, on a part of the job."""
    found = {}
    for name, program in _programs(bench, job, rivals, _CHECKED.get(job, 240)).items():
        megabytes = bench.peak_megabytes(program)
        if name == "fastbin":
            # Ends the benchmark unless every file equals the reference, which the rivals are then held to.
            for record in (bench.scratch / OUT).rglob(".fastbin"):
                bench.output_of(Program([*FASTBIN, "verify", record.parent]))
            verified = bench.digests()
        found[name] = megabytes, "n/a" if name == _FLOOR else "yes" if bench.digests() == verified else "no"
    return found


def _race(bench, job, rivals, once=()):
    checked, times = _checked(bench, job, rivals), bench.interleaved(_programs(bench, job, rivals), once=once)
    ours = times["fastbin"].median
    rows = [[name, f"{took:.2f}", f"{took.median / ours:.2f}", *checked[name]] for name, took in times.items()]
    header = [f"`{job}`, {COUNTS[job]:,} images", "Seconds", "Time / fastbin's", "Peak MB", "Exact"]
    text = f"{table(header, rows)}\n\nfastbin takes {ours / times[_FLOOR].median:.2f} times the floor's time."
    return text, [(name, COUNTS[job] / took.median, checked[name][1]) for name, took in times.items()]


def coco(bench):
    rivals = {"The script": "script", _LOADER: "dataloader", _DALI: "dali"}
    rivals |= {"Tuned OpenCV": "opencv", "Tuned OpenCV, direct": "opencv_direct"}
    text, bars = _race(bench, "coco", rivals, once=("The script", _LOADER, _DALI))
    (ROOT / "docs/speed.svg").write_text(bar_chart(bars))
    return text


def imagenet(bench):
    rivals = {_LOADER: "dataloader", "Tuned OpenCV": "opencv"}
    return _race(bench, "imagenet", rivals, once=rivals)[0]


def small(bench):
    rows = []
    for job in ("veri", "faces", "cifar10"):
        megabytes, _ = _checked(bench, job, {})["fastbin"]
        ours, floor = bench.interleaved(_programs(bench, job, {})).values()
        rows.append(
            [
                f"`{job}`",
                f"{COUNTS[job]:,}",
                f"{ours:.2f}",
                f"{floor:.2f}",
                f"{ours.median / floor.median:.2f}",
                megabytes,
            ]
        )
    return table(["Job", "Images", "fastbin, seconds", "The floor, seconds", "Ratio", "Peak MB"], rows)


def sustained(bench):
    if shutil.disk_usage(bench.scratch).free < _SUSTAINED * 24e6:
        return f"Not run: {_SUSTAINED:,} images need more free disk."
    runs = {name: bench.watch(program, 0.25) for name, program in _programs(bench, "coco", {}, _SUSTAINED).items()}
    bench.clear()
    rows = [[name, f"{run.seconds:.1f}", f"{_SUSTAINED / run.seconds:.0f}", *run[1:]] for name, run in runs.items()]
    return table([f"`coco`, {_SUSTAINED:,} images", "Seconds", "Images/s", "Peak MB", "Page cache grew, MB"], rows)
