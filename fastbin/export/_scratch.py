"""The hidden folder in which an export is built. Its lock tells a running export from a killed one."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._system.locks import is_locked, locked

PREFIX = ".fastbin-export-"
# Where the file system has no locks, only age shows that a folder was abandoned.
ABANDONED_AFTER_SECONDS = 24 * 3600


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """In the destination's folder, so that the last step is a rename within one file system."""
    with contextlib.ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            for other in filter(_is_abandoned, parent.glob(f"{PREFIX}*")):
                shutil.rmtree(other, ignore_errors=True)
            # It gets its name once it is locked, or another export could take it for abandoned.
            new = Path(tempfile.mkdtemp(prefix=".new", dir=parent))
            folder = new.with_name(PREFIX + new.name.removeprefix(".new"))
            for name in (new, folder):  # After the lock is closed: NFS cannot remove a folder with an open file.
                stack.callback(shutil.rmtree, name, ignore_errors=True)
            stack.enter_context(locked(new / "lock"))
            new.rename(folder)
        except OSError as error:
            raise RefusedError(f"cannot write in {parent}: {error.strerror}", "Give another --save_path") from error
        yield folder


def _is_abandoned(folder: Path) -> bool:
    try:
        held = is_locked(folder / "lock") if (folder / "lock").exists() else False
        return time.time() - folder.stat().st_mtime > ABANDONED_AFTER_SECONDS if held is None else not held
    except OSError:  # It is another user's, or gone by now.
        return False
