"""What the mounted folder holds. Paths start at its top, with a slash."""

import contextlib
import errno
import functools
import logging
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path, PurePosixPath

import numpy as np

from fastbin._base.errors import FastbinError, ImageError
from fastbin._serving.cache import TensorCache
from fastbin._serving.catalog import Catalog
from fastbin._serving.mount_record import JOURNAL_ENDING, MountRecord
from fastbin._serving.order import Forecast
from fastbin._store.journal import line_of
from fastbin._store.manifest import HIDDEN, manifest_bytes
from fastbin._system import machine
from fastbin._system.files import FILE_MODE, FOLDER_MODE

_log = logging.getLogger("fastbin")
_FILES_PER_LINE = 1024


class MountedFolder:
    """Its methods raise OSError, with the number that the reader is to get."""

    def __init__(self, catalog: Catalog, cache: TensorCache) -> None:
        job = catalog.job
        self._record: MountRecord | None = None
        self._catalog = catalog
        self._cache = cache
        names = job.files[: len(catalog.selection.files)]
        self._tensors = {f"/{name}": file for file, name in enumerate(names)}
        self._forecast = Forecast(names)
        for files in (catalog.selection.files, self._forecast.natural):  # The journal's order, and the reader's.
            job.reader.check_order([index for file in files for index in catalog.members(file)], "a mount")
        self._folders: dict[str, list[str]] = {"/": list(names)}
        self._makers: dict[str, Callable[[], bytes]] = {}
        self._texts: dict[str, np.ndarray] = {}
        self._making = threading.Lock()
        self._mtime = time.time_ns()
        self._common = {"st_uid": os.getuid(), "st_gid": os.getgid(), "st_nlink": 1}
        self._common |= dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), self._mtime)
        self.opened = 0
        #: What went wrong with no image to blame.
        self.problems: set[str] = set()
        self._add(f"/{HIDDEN}/manifest.json", functools.partial(manifest_bytes, catalog.manifest()))
        self._add(f"/{HIDDEN}/journal/{self._mtime:020}{JOURNAL_ENDING}", self._journal)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Enter it before mounting."""
        self._record = MountRecord(self._catalog, self._mtime)
        with contextlib.closing(self._record):
            yield

    def write_side_files(self) -> None:
        """Those inside the folder are served from memory."""
        job = self._catalog.job
        if job.sidecars:
            contents = self._catalog.contents(self._catalog.selection.files, job.output)
        for sidecar in job.sidecars:
            if (path := Path(os.path.realpath(sidecar.path))).is_relative_to(job.folder):
                self._add(f"/{path.relative_to(job.folder)}", functools.partial(sidecar.content, contents))
            else:
                sidecar.write(contents)

    def _add(self, path: str, make: Callable[[], bytes]) -> None:
        self._makers[path] = make
        for inner in (PurePosixPath(path), *PurePosixPath(path).parents[:-1]):
            if inner.name not in (names := self._folders.setdefault(str(inner.parent), [])):
                names.append(inner.name)

    def _journal(self) -> bytes:
        """It takes every image's header, so it waits for a reader that wants it."""
        files = self._catalog.selection.files
        origin = {"boot": machine.this_boot()}
        return b"".join(
            line_of(self._catalog.table(files[at : at + _FILES_PER_LINE], self._mtime) | origin | {"clock": at})
            for at in files[::_FILES_PER_LINE]
        )

    def _text(self, path: str) -> np.ndarray:
        if path not in self._texts:
            with self._making:
                if path not in self._texts:
                    self._texts[path] = np.frombuffer(self._makers[path](), np.uint8)
        return self._texts[path]

    def names(self, path: str) -> list[str]:
        return self._folders[path]

    def attributes(self, path: str) -> dict[str, int]:
        if path in self._folders:
            return self._common | {"st_mode": stat.S_IFDIR | FOLDER_MODE, "st_size": 4096}
        if path not in self._tensors and path not in self._makers:
            raise OSError(errno.ENOENT, path)
        with self._reporting():
            file = self._tensors.get(path)
            size = len(self._text(path)) if file is None else self._catalog.file_bytes(file)
        return self._common | {"st_mode": stat.S_IFREG | FILE_MODE, "st_size": size, "st_blocks": -(-size // 512)}

    def open(self, path: str) -> None:
        """Waits for the whole tensor: NumPy would take an error in a later read for the file's end."""
        if (file := self._tensors.get(path)) is not None:
            with self._reporting():
                self._cache.open(file, self._forecast.after(file, self._cache.ahead))
                try:
                    self._catalog.check_unchanged(file)  # The tensor may have been made long ago.
                    if self._record:
                        self._record.add(file)
                except BaseException:
                    self._cache.release(file)
                    raise
            self.opened += 1

    def content(self, path: str) -> np.ndarray:
        if (file := self._tensors.get(path)) is None:
            return self._text(path)
        with self._reporting():
            return self._cache.content(file)

    def release(self, path: str) -> None:
        if (file := self._tensors.get(path)) is not None:
            self._cache.release(file)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (ImageError, CancelledError):  # The catalog has named the image.
            raise OSError(errno.EIO, "no tensor") from None
        except (FastbinError, OSError, MemoryError) as error:
            problem = str(error) or "out of memory; mount again with a lower --memory or fewer --workers"
            if problem not in self.problems:
                self.problems.add(problem)
                _log.error("%s", problem)
            raise OSError(errno.EIO, "no tensor") from None
