import argparse
import compileall
import importlib
import re
import sys
import tempfile
import time
from pathlib import Path

from bench.datasets import Datasets
from bench.harness import ROOT, Bench

# Each is a function in a module of this package. It returns the text that follows `<!-- function -->` in the docs.
SECTIONS = (
    "machine.machine",
    "jobs.coco",
    "jobs.sustained",
    "jobs.imagenet",
    "jobs.small",
    "models.models",
    "boxes.boxes",
    "settings.startup",
    "settings.workers",
    "settings.writers",
    "gil.gil",
    "flushing.flushing",
    "streaming.stream",
    "running.running",
    "running_command.command",
    "mounting.mount",
    "recipes.recipes",
    "sources.sources",
    "growth.growth",
    "recovering.recover",
    "scoring.scoring",
)


def main():
    modules = {name: module for module, name in (section.split(".") for section in SECTIONS)}
    parser = argparse.ArgumentParser(prog="tools/bench", description="Measure, and rewrite docs/performance.md.")
    parser.add_argument("images", type=Path, help="a folder of JPEG or PNG photographs")
    parser.add_argument("--only", nargs="+", choices=modules, default=list(modules), help="the sections to measure")
    parser.add_argument("--runs", type=int, default=3, help="rounds per comparison (default: 3)")
    parser.add_argument(
        "--scratch", type=Path, help="where the tensors go; needs 40 GB (default: the temporary folder)"
    )
    args = parser.parse_args()
    found = args.images.resolve().glob("[!.]*")
    photographs = sorted(path for path in found if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    if not photographs:
        parser.error(f"{args.images} holds no JPEG or PNG files")
    # As pip does when it installs, whatever PYTHONDONTWRITEBYTECODE says.
    for package in ("fastbin", "bench"):
        compileall.compile_dir(ROOT / package, quiet=1)
    page, began = ROOT / "docs/performance.md", time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="fastbin-bench-", dir=args.scratch) as folder:
        scratch = Path(folder).resolve()
        bench = Bench(Datasets(photographs, scratch), scratch, args.runs)
        bench.output_of(bench.fastbin("coco", count=1))  # Compiles the kernels, if need be.
        for name in args.only:
            print(f"{name}, after {time.perf_counter() - began:.0f} s:", file=sys.stderr)
            text = getattr(importlib.import_module(f"bench.{modules[name]}"), name)(bench)
            print(text, end="\n\n", flush=True)
            block = rf"(?s)(?<=<!-- {name} -->).*?(?=<!-- end -->)"
            page.write_text(f"\n{text}\n".join(re.split(block, page.read_text())))
    print(f"done after {time.perf_counter() - began:.0f} s", file=sys.stderr)


main()
