"""`fastbin coco`, `veri`, `faces` and `cifar10`: the ModelZoo scripts' flags, turned into jobs."""

from __future__ import annotations

import argparse
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import fastbin
from fastbin._base.errors import RefusedError
from fastbin._cli.arguments import Parser, keywords_from
from fastbin._cli.jobs import run_jobs
from fastbin._cli.messages import ProgressBar
from fastbin._cli.recipe_flags import add_adjusting_flags, adjusted
from fastbin._options.convert import WriteOptions
from fastbin._options.output import SIDE_FILES, SideFileOptions
from fastbin._options.values import positive
from fastbin._system.process import tuned_process

if TYPE_CHECKING:
    from fastbin._convert.job import Job
    from fastbin._store.sidecars import Sidecar

_log = logging.getLogger("fastbin")
_SHOWN = "(default: %(default)s)"
_COCO_PLACES = ("./val2017", "./coco/val2017", "/opt/npu/coco/val2017/")


def _define(parser: Parser, jobs: Callable[[argparse.Namespace], list[Job]]) -> None:
    def run(args: argparse.Namespace) -> int:
        with tuned_process():
            return run_jobs([replace(job, overwrite=bool(args.overwrite)) for job in jobs(args)], args)

    parser.set_defaults(run=run)
    add_adjusting_flags(parser, layout=False)
    parser.add_options(SideFileOptions)
    parser.add_options(WriteOptions)
    parser.add_report_flags()


def define_coco(parser: Parser) -> None:
    parser.introduce("[SRC] [OUT]", "convert COCO images for RetinaMask", "val2017 bins --workers 32")
    add = parser.group("Set the input and output paths (same flags as the original script)").add_argument
    add("source", nargs="?", metavar="SRC", help=f"the images (default: the first of {', '.join(_COCO_PLACES)})")
    add("output", nargs="?", metavar="OUT", help="the tensor folder (default: ./bins/)")
    add("--image_src_path", metavar="SRC", help="the same as SRC")
    add("--bin_file_path", metavar="OUT", help="the same as OUT")
    add("--bin_info_name", default="retinamask_coco2017.info", metavar="FILE", help=f"the info file {_SHOWN}")
    add("--input_size", type=positive, default=1344, metavar="N", help=f"the tensor's width and height {_SHOWN}")
    _define(parser, _coco)


def define_veri(parser: Parser) -> None:
    parser.introduce("", "convert VeRi-776 vehicle crops for PAMTRI", "--root data --test-batch 16")
    add = parser.group("Set the input and output paths (same flags as the original script)").add_argument
    add(
        "--root",
        default="./PAMTRI/MultiTaskNet/data",
        metavar="DIR",
        help=f"the parent of the dataset's folder {_SHOWN}",
    )
    add("-d", "--dataset", default="veri", metavar="NAME", help=f"the dataset's folder {_SHOWN}")
    add("--query_dir", metavar="DIR", help="the query images (default: ROOT/NAME/image_query)")
    add("--gallery_dir", metavar="DIR", help="the gallery images (default: ROOT/NAME/image_test)")
    add("--save_query", default="./prep_dataset_query", metavar="DIR", help=f"query tensors {_SHOWN}")
    add("--save_gallery", default="./prep_dataset_gallery", metavar="DIR", help=f"gallery tensors {_SHOWN}")
    add("--test-batch", type=positive, default=1, metavar="N", help=f"images per file {_SHOWN}")
    _define(parser, _veri)


def define_faces(parser: Parser) -> None:
    parser.introduce(
        "--crop_dir DIR --save_dir DIR",
        "convert a folder of face crops for FaceNet",
        "--crop_dir lfw_crops --save_dir out",
    )
    add = parser.group("Set the input and output paths (same flags as the original script)").add_argument
    add("--crop_dir", required=True, metavar="DIR", help="a folder with one subfolder per person")
    add(
        "--save_dir",
        required=True,
        metavar="DIR",
        help="the output folder for xb_results/ (images) and yb_results/ (labels)",
    )
    add("--batch_size", type=positive, default=1, metavar="N", help=f"images per file {_SHOWN}")
    _define(parser, _faces)


def define_cifar10(parser: Parser) -> None:
    parser.introduce(
        "--dataset_path PATH --save_path DIR --label_path FILE",
        "convert CIFAR-10 for BiT",
        "--dataset_path data --save_path bins --label_path label.txt",
    )
    add = parser.group("Set the input and output paths (same flags as the original script)").add_argument
    add(
        "--dataset_path",
        required=True,
        metavar="PATH",
        help="the archive, its folder or the parent; downloaded if missing",
    )
    add("--save_path", required=True, metavar="DIR", help="the tensor folder")
    add("--label_path", required=True, metavar="FILE", help="the label file to write, one line per tensor file")
    add("--batch_size", type=positive, default=1, metavar="N", help=f"images per file {_SHOWN}")
    add("--split", choices=("test", "train"), default="test", help=_SHOWN)
    add("--url", help="a mirror to download the official Python archive from")
    _define(parser, _cifar10)


def _side_files(args: argparse.Namespace, recipe: fastbin.Recipe, part: str = "") -> tuple[Sidecar, ...]:
    """With `part`, each file that lists tensors gets that word before its suffix."""
    from fastbin._store.sidecars import asked_sidecars
    from fastbin._system.files import is_stream

    keywords = keywords_from(args, SideFileOptions)
    for key in SIDE_FILES:
        if part and key != "aipp_config" and keywords.get(key) and not is_stream(Path(keywords[key])):
            keywords[key] = f"_{part}".join(os.path.splitext(keywords[key]))
    return asked_sidecars(recipe, SideFileOptions(**keywords))


def _holds_images(path: str) -> bool:
    from fastbin._base.suffixes import IMAGE_SUFFIXES

    return os.path.isdir(path) and any(name.lower().endswith(IMAGE_SUFFIXES) for name in os.listdir(path))


def _coco_paths(args: argparse.Namespace) -> tuple[str, str]:
    by_position = [path for path in (args.source, args.output) if path is not None]
    source, output = (
        by_position.pop(0) if by_flag is None and by_position else by_flag
        for by_flag in (args.image_src_path, args.bin_file_path)
    )
    # Beside a source flag, a lone folder is the output, unless it is plainly the images again.
    if by_position or (args.image_src_path and args.source and _holds_images(args.source)):
        raise RefusedError("a folder is given both by position and by flag", "give the source and the output once each")
    if source is None:
        source = next(filter(os.path.isdir, _COCO_PLACES), None)
        if source is None:
            raise RefusedError(f"no images in {', '.join(_COCO_PLACES)}", "give their folder: fastbin coco FOLDER")
        _log.info("using the images in %s", source)
    return source, "./bins/" if output is None else output


def _coco(args: argparse.Namespace) -> list[Job]:
    from fastbin._convert.job import Job
    from fastbin._sources import Source, open_source
    from fastbin._store.naming import Packing

    source, output = _coco_paths(args)
    recipe = adjusted(fastbin.preset("retinamask", size=args.input_size), args)
    args.info_file = args.info_file or args.bin_info_name
    return [Job(open_source(Source("folder", source)), recipe, output, Packing(), _side_files(args, recipe))]


def _veri(args: argparse.Namespace) -> list[Job]:
    from fastbin._convert.job import Job
    from fastbin._sources import open_source
    from fastbin._sources.veri import veri_source
    from fastbin._store import naming, sidecars

    if os.path.realpath(args.save_query) == os.path.realpath(args.save_gallery):
        raise RefusedError(f"query and gallery would both write {args.save_query}/0.bin", "give each its own folder")
    recipe = adjusted(fastbin.preset("pamtri"), args)
    packing = naming.Packing(batch_size=args.test_batch, last_batch="short", names="index")
    jobs = []
    for part, title, images, output in (
        ("query", "query", args.query_dir, args.save_query),
        ("test", "gallery", args.gallery_dir, args.save_gallery),
    ):
        source = veri_source(os.path.join(args.root, args.dataset), part, images)
        table = sidecars.Sidecar(Path(f"{os.path.abspath(output)}_ids.csv"), "vehicle_ids")
        jobs.append(Job(open_source(source), recipe, output, packing, (table, *_side_files(args, recipe, title))))
        _log.info("%s: in the order of %s", source.path, source.detail or "their sorted names")
    return jobs


def _faces(args: argparse.Namespace) -> list[Job]:
    from fastbin._convert.job import Job
    from fastbin._sources import Source, open_source
    from fastbin._store.naming import Packing

    recipe = adjusted(fastbin.preset("facenet"), args)
    packing = Packing(batch_size=args.batch_size, names="index", label_folder="../yb_results")
    reader = open_source(Source("image-folder", args.crop_dir))
    return [Job(reader, recipe, os.path.join(args.save_dir, "xb_results"), packing, _side_files(args, recipe))]


def _cifar10(args: argparse.Namespace) -> list[Job]:
    from fastbin._convert.job import Job
    from fastbin._sources import Source, cifar, open_source
    from fastbin._store import naming, sidecars

    recipe = adjusted(fastbin.preset("bit"), args)
    side_files = (sidecars.Sidecar(Path(args.label_path), "batch_labels"), *_side_files(args, recipe))
    if cifar.locate(args.dataset_path, args.split) is None and not args.dry_run:
        from fastbin._sources.download import download_cifar10

        _log.info("CIFAR-10 is not in %s; downloading it", args.dataset_path)
        with ProgressBar("bytes", args.quiet) as progress:
            download_cifar10(args.dataset_path, args.url, progress)
    reader = open_source(Source("cifar10", args.dataset_path, args.split))
    return [Job(reader, recipe, args.save_path, naming.Packing(batch_size=args.batch_size, names="index"), side_files)]
