"""The one guard on files that a user names as outputs: fastbin replaces only what it can show to be its own.

A file gets a mark with its kind and the digest of its content, so one that was edited since is the user's again.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._base.suffixes import IMAGE_SUFFIXES
from fastbin._system.files import is_stream, replacing, write_atomically

_ATTRIBUTE = "user.fastbin"
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class OutputFile:
    """Call `check` before any work, and `write` or `writing` after it. Both are atomic and durable."""

    path: Path
    kind: str  # Such as "plot". It is stored. A file of one kind does not replace one of another.

    def check(self, overwrite: bool, inputs: Iterable[PathLike | None] = ()) -> None:
        """`inputs` are the files that the same call reads. Not even `overwrite` replaces one of those."""
        if self.path.is_dir():
            raise RefusedError(f"{self.path} is a folder", "give a file's name")
        if is_stream(self.path) or not self.path.exists():
            return
        code = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        read = [*inputs, *(code if self.path.suffix == ".py" else ())]
        with contextlib.suppress(FileNotFoundError):  # Another shard has just removed it.
            own = self.path.stat()
            if any(each and os.path.exists(each) and os.path.samestat(own, os.stat(each)) for each in read):
                raise RefusedError(
                    f"{self.path} is an input of this call, and would be lost", "give the output another name"
                )
            if (folder := self._dataset_among(read)) and not self.is_own():
                raise RefusedError(
                    f"{self.path} belongs to the dataset in {folder}, and would be lost", "give the output another name"
                )
            if not overwrite and not self.is_own():
                raise RefusedError(
                    f"{self.path} already exists, and fastbin did not write it as this kind of file",
                    "give another name, delete it, or add --overwrite to replace it",
                )

    def _dataset_among(self, inputs: Iterable[PathLike | None]) -> PathLike | None:
        """The input folder that holds it, if it is an image or an XML annotation."""
        if self.path.suffix.lower() not in (*IMAGE_SUFFIXES, ".xml"):
            return None
        places = {*self.path.resolve().parents, *(self.path.parent.resolve() / self.path.name).parents}
        return next((each for each in inputs if each and os.path.isdir(each) and Path(each).resolve() in places), None)

    def is_own(self) -> bool:
        path = self.path.resolve()
        with open(path, "rb") as file:
            if not any(file.read(_BLOCK_BYTES).strip(b"\0") for _ in range(0, path.stat().st_size, _BLOCK_BYTES)):
                return True  # Empty, or what a power cut left.
        marks = []
        with contextlib.suppress(OSError, AttributeError):
            marks.append(os.getxattr(path, _ATTRIBUTE))
        with contextlib.suppress(OSError):
            marks.append(_beside(path).read_bytes())
        return bool(marks) and self._mark(path) in marks

    def write(self, content: bytes) -> None:
        with self.writing() as partial, open(partial, "ab") as file:
            file.write(content)

    @contextlib.contextmanager
    def writing(self, within: Path | None = None) -> Iterator[Path]:
        """An empty file to fill, which takes the output's place if the block ends well. A stream is given as it is."""
        if is_stream(self.path):
            yield self.path
            return
        with replacing(self.path, sync=True, within=within) as partial:
            yield partial
            mark = self._mark(partial)
            try:
                os.setxattr(partial, _ATTRIBUTE, mark)
            except (OSError, AttributeError):  # The file system has no extended attributes.
                write_atomically(_beside(self.path.resolve()), mark, sync=True)

    def _mark(self, path: Path) -> bytes:
        digest = hashlib.blake2b(digest_size=16)
        with open(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
        return f"{self.kind} {digest.hexdigest()}".encode()


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:60]}.fastbin")
