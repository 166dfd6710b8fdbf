"""`fastbin mount`."""

import argparse
import contextlib
from typing import Any

from fastbin._cli.arguments import byte_count
from fastbin._cli.device_notes import atc_note, clipping_note, device_keys, with_notes
from fastbin._cli.jobs import add_job_flags, chosen_job
from fastbin._system.process import tuned_process
from fastbin._text import printable, show_bytes, show_shape


def define_mount(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Show the folder that `convert` would write, and make each tensor when it is read. "
        "Ctrl-C, SIGTERM or `fusermount3 -u DIR` ends it."
    )
    parser.set_defaults(run=_mount)
    add_job_flags(parser, "DIR", "an empty or a new folder")
    parser.add_argument(
        "--memory", type=byte_count, metavar="SIZE", help="for tensors (default: 128M, or what the workers need)"
    )


def _mount(args: argparse.Namespace) -> int:
    with tuned_process(), contextlib.ExitStack() as stack:
        from fastbin._engine.catalog import Catalog
        from fastbin._engine.supply import Supply
        from fastbin._mount import fuse
        from fastbin._mount.folder import Folder
        from fastbin._system.machine import usable_cpus

        mfusepy = fuse.load_libfuse()
        fuse.check_place(args.output)
        catalog = Catalog(chosen_job(args, args.output), args.limit)
        supply = stack.enter_context(contextlib.closing(Supply(catalog, args.workers or usable_cpus(), args.memory)))
        catalog.warn()
        folder, recipe, files = Folder(catalog, supply), catalog.job.recipe, len(catalog.selection.files)
        folder.write_side_files()

        def on_ready() -> None:
            _tell(
                args,
                {"ready": True, "output": args.output, "files": files, "memory_bytes": supply.budget}
                | device_keys(args),
                f"ready: {args.output} has {files:,} files of {show_shape(recipe.shape)} {recipe.dtype} tensors, "
                f"made as they are read in {show_bytes(supply.budget)} of memory; end with Ctrl-C",
                atc_note(args),
            )

        fuse.serve(folder, catalog.job.folder, mfusepy, on_ready)
    failures = catalog.failures() + [{"image": args.source, "reason": problem} for problem in folder.problems]
    share = supply.clipped_share()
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
