"""The errors that fastbin raises on purpose. Each message names the file, the cause and the fix."""

import errno

SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # Of the process or the machine; no file is to blame.
_FIXES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some of your quota",
    errno.EFBIG: "raise the file size limit (ulimit -f) or use smaller batches",
    errno.EROFS: "make the folder writable",
    errno.EMFILE: "raise the limit on open files (ulimit -n) or use fewer workers",
    errno.ENFILE: "close other programs' files or use fewer workers",
    errno.EAGAIN: "raise the limit on processes (ulimit -u) or use fewer workers",
    errno.ENOMEM: "raise the limit on memory (ulimit -v) or use fewer workers",
    errno.EIO: "check the disk or the file server",
}


class FastbinError(Exception):
    """Work was started and failed. The command line exits with 1. The message is the `cause`, then the `fix`."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause}{'. ' if self.fix[0].isupper() else '; '}{self.fix}" if self.fix else self.cause


class RefusedError(FastbinError, ValueError):
    """The call or its input is wrong, and nothing was written. The command line exits with 2."""


class ImageError(FastbinError):
    """One image cannot be converted. A job records it and goes on with the others."""


def fix_for(error: OSError) -> str:
    return _FIXES.get(error.errno or 0, "check the path and its permissions")


def explained(error: BaseException) -> str:
    cause = error.__context__
    if isinstance(error, RefusedError) and isinstance(cause, OSError) and cause.errno in SHORTAGES:
        error = cause  # The refusal blames the file that happened to be opened.
    if isinstance(error, MemoryError):
        return "out of memory; run again with fewer --workers, a smaller batch or a lower FASTBIN_MEMORY_MB"
    if isinstance(error, OSError) and error.strerror:
        return (f"{error.filename}: " if error.filename else "") + f"{error.strerror}; {fix_for(error)}"
    return str(error)


def missing_extra(extra: str, error: ImportError) -> RefusedError:
    return RefusedError(
        f"this needs the [{extra}] extra ({error})",
        f"Install it with: pipx install --force '{_requirement(extra)}', "
        "or with `uv tool install` or `pip install` if one of those installed fastbin",
    )


def _requirement(extra: str) -> str:
    """The name `fastbin` on PyPI is another project's, so this names the place that it was installed from."""
    import json
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("fastbin").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return f"/path/to/the/fastbin/checkout[{extra}]"
    vcs = origin.get("vcs_info")
    return f"fastbin[{extra}] @ " + (f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"])


def error_text(error: BaseException) -> str:
    """Another library's error. Only its first line, since some go on to print a whole graph."""
    lines = str(error).strip().splitlines()
    return type(error).__name__ + (f": {lines[0][:400]}" if lines else "")
