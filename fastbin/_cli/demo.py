"""`fastbin demo`: the COCO job on generated pictures, or an example to try other commands on."""

import argparse
import logging
import os
import shlex
from pathlib import Path
from typing import Any

from fastbin._base.errors import RefusedError, missing_extra
from fastbin._base.text import printable
from fastbin._cli import datasets
from fastbin._cli.arguments import Parser
from fastbin._options.values import positive
from fastbin._system.files import write_atomically

_log = logging.getLogger("fastbin")
_COCO_SIZES = ((640, 480), (640, 427), (480, 640), (500, 375), (640, 426), (427, 640), (612, 612), (640, 360))


def define_demo(parser: Parser) -> None:
    parser.introduce(
        "", "run `fastbin coco` on generated JPEGs in a temporary folder, which is then removed", "--count 16"
    )
    add = parser.group("Set the size of the job").add_argument
    parser.set_defaults(run=_demo)
    add("--count", type=positive, default=64, metavar="N", help="images, of 17 MB each (default: 64)")
    add("-j", "--workers", type=positive, metavar="N", help="threads (default: the available CPUs)")
    example = "only write labelled images and a small ONNX classifier into this folder, to try `evaluate` on"
    parser.group("Write an example").add_argument("--example", metavar="DIR", help=example)


def generated_picture(width: int, height: int, random: Any) -> Any:
    """Detail at several scales, so that at COCO's quality decoding takes about as long as there."""
    import numpy as np
    from PIL import Image

    cells = (random.integers(0, 256, (height // cell, width // cell, 3), np.uint8) for cell in (80, 12, 2))
    layers = [Image.fromarray(each).resize((width, height)) for each in cells]
    return Image.blend(Image.blend(layers[0], layers[1], 0.3), layers[2], 0.1)


def _generate(folder: Path, count: int) -> None:
    import numpy as np

    random = np.random.default_rng(0)
    for index in range(count):
        picture = generated_picture(*_COCO_SIZES[index % len(_COCO_SIZES)], random)
        picture.save(folder / f"{index:012}.jpg", quality=93, subsampling=0)


def _write_example(folder: Path) -> int:
    try:
        from fastbin._example import CLASSES, example_files
    except ImportError as error:
        raise missing_extra("infer", error) from None

    files = {folder / name: content for name, content in example_files()}
    if other := next((path for path in files if os.path.lexists(path) and path.read_bytes() != files[path]), None):
        raise RefusedError(f"{other} is there already, and is not the example's", "give a new folder")
    for path, content in files.items():
        write_atomically(path, content, sync=True)
    command = shlex.join(["fastbin", "evaluate", "top-k", str(folder / "images"), str(folder / "model.onnx")])
    print(printable(f"wrote images of {len(CLASSES)} shapes and a model that tells them apart. Try:\n  {command}"))
    return 0


def _demo(args: argparse.Namespace) -> int:
    import tempfile

    import fastbin

    if args.example is not None:
        return _write_example(Path(args.example))
    with tempfile.TemporaryDirectory(prefix="fastbin-demo-") as folder:
        source = Path(folder, "images")
        source.mkdir()
        _log.info("generating %d COCO-sized JPEGs", args.count)
        _generate(source, args.count)
        fastbin.preset("retinamask")(next(source.iterdir()))  # So that the first compile is not timed.
        parser = Parser(prog="fastbin")
        datasets.define_coco(parser)
        workers = ["--workers", str(args.workers)] if args.workers else []
        job = parser.parse_args([str(source), f"{folder}/bins", "--bin_info_name", f"{folder}/info", *workers])
        return job.run(job)
