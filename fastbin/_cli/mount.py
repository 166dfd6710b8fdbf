"""`fastbin mount`."""

import argparse
import contextlib
from typing import Any

from fastbin._base.text import printable, show_bytes, show_shape
from fastbin._cli.arguments import Parser, options_from
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.jobs import add_job_flags, job_recipe
from fastbin._options.mount import MountOptions
from fastbin._system.process import tuned_process


def define_mount(parser: Parser) -> None:
    summary = (
        "show the folder that `convert` would write, and make each tensor when it is read.\n"
        "Ctrl-C, SIGTERM or `fusermount3 -u DIR` ends it"
    )
    parser.introduce("SRC DIR --preset NAME", summary, "val2017 bins --preset retinamask")
    parser.set_defaults(run=_mount)
    add_job_flags(parser, "DIR", "an empty or a new folder, or that of an earlier mount", MountOptions)
    parser.add_report_flags()


def _mount(args: argparse.Namespace) -> int:
    with tuned_process(), contextlib.ExitStack() as stack:
        from fastbin._convert.job import job_of
        from fastbin._serving import fuse
        from fastbin._serving.cache import TensorCache
        from fastbin._serving.catalog import Catalog
        from fastbin._serving.mounted import MountedFolder
        from fastbin._system.machine import usable_cpus

        options = options_from(args, MountOptions)
        mfusepy = fuse.load_libfuse()
        fuse.check_place(args.output)
        catalog = Catalog(job_of(args.source, args.output, job_recipe(args), options), options.limit)
        cache = stack.enter_context(
            contextlib.closing(TensorCache(catalog, options.workers or usable_cpus(), options.memory))
        )
        catalog.warn()
        folder = MountedFolder(catalog, cache)
        recipe = catalog.job.recipe
        files = len(catalog.selection.files)
        folder.write_side_files()

        def on_ready() -> None:
            _tell(
                args,
                {"ready": True, "output": args.output, "files": files, "memory_bytes": cache.budget}
                | device_keys(args),
                f"ready: {args.output} has {files:,} files of {show_shape(recipe.shape)} {recipe.dtype} tensors, "
                f"made as they are read in {show_bytes(cache.budget)} of memory; end with Ctrl-C",
                atc_note(args),
            )

        with folder.recording():
            fuse.serve(folder, catalog.job.folder, mfusepy, on_ready)
    failures = [each._asdict() for each in catalog.failures()]
    failures += [{"image": args.source, "reason": problem} for problem in folder.problems]
    share = cache.clipped_share()
    _tell(
        args,
        {"ok": not failures, "opened": folder.opened, "failures": failures} | device_keys(args, share),
        f"unmounted {args.output} after serving {folder.opened:,} files",
        f"{len(failures):,} image(s) failed" if failures else "",
        clipping_note(share),
    )
    return 1 if failures else 0


def _tell(args: argparse.Namespace, table: dict[str, Any], line: str, *notes: str) -> None:
    import json

    if args.json or not args.quiet:
        print(json.dumps(table) if args.json else printable(with_notes(line, *notes)), flush=True)
