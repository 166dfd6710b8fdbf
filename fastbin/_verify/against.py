"""Compares a tensor folder with the files of the user's old script. Needs no torch."""

import filecmp
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fastbin._base.errors import FastbinError, RefusedError
from fastbin._base.text import natural_order
from fastbin._recover.names import between_folders, old_names
from fastbin._store.foreign import mapped_npy
from fastbin._store.naming import tensor_names
from fastbin._store.recorded import RecordedFolder, open_record
from fastbin._verify.differences import describe
from fastbin._verify.findings import Findings, spread


def compare(
    path: Path, other: Path, images: str | None, sample: int | None, progress: Callable[[int, int], None]
) -> Findings:
    record = open_record(path)
    folder = record.path
    manifest = record.manifest
    if not other.is_dir():
        raise RefusedError(f"{other} is not a folder", "give the one with your script's files")
    if (other / folder.name).is_dir() and manifest.packing.label_folder:
        other /= folder.name
    if other.samefile(folder):
        raise RefusedError(f"{other} is the folder under test", "give the one with your script's files")
    findings = Findings()
    pairs = _pairs(folder, other, findings, record)
    labels = manifest.packing.label_folder
    if labels and (other / labels).is_dir():
        pairs += _pairs((folder / labels).resolve(), (other / labels).resolve(), findings)
    chosen = spread(pairs, sample)
    findings.unsampled = len(pairs) - len(chosen)
    for ours, theirs in sorted(set(pairs).difference(chosen)):
        if ours.suffix == theirs.suffix and (size := ours.stat().st_size) != (wanted := theirs.stat().st_size):
            findings.add("wrong size", ours, f"{size:,} bytes here, {wanted:,} in {theirs}")
    differing = []
    for done, (ours, theirs) in enumerate(chosen, 1):
        try:
            detail = _difference(ours, theirs, record if ours.parent == folder else None)
        except (OSError, ValueError, EOFError, FastbinError) as error:
            detail = f"cannot be compared with {theirs} ({error})"
        findings.note(("differs", ours, detail) if detail else None)
        if detail and ours.parent == folder and ours.name in record:
            differing.append((ours.name, theirs))
        progress(done, len(chosen))
    if differing:
        from fastbin._verify.cause import likely_cause

        findings.cause = likely_cause(record, differing, images)
    return findings


def _pairs(
    folder: Path, other: Path, findings: Findings, record: RecordedFolder | None = None
) -> list[tuple[Path, Path]]:
    ours = sorted(tensor_names(folder), key=natural_order)
    theirs = old_names(other)
    images = None
    if record and not record.packing.batch_size:
        images = [record.samples(name)[0].name if name in record else name for name in ours]
    partners = between_folders(ours, theirs, images)
    for index, name in enumerate(ours):
        if index not in partners:
            findings.add("extra", folder / name, f"{other} has no such file")
    for name in sorted(set(theirs).difference(partners.values()), key=natural_order):
        findings.add("missing", folder / name, f"only {other} has it")
    return [(folder / ours[index], other / name) for index, name in sorted(partners.items())]


def _difference(ours: Path, theirs: Path, record: RecordedFolder | None) -> str | None:
    if ours.suffix == theirs.suffix and filecmp.cmp(ours, theirs, shallow=False):
        return None
    if record is None or ours.name not in record:
        return f"its bytes differ from those of {theirs}"
    tensor = np.asarray(record.array(ours.name))
    content = mapped_npy(theirs).tobytes() if theirs.suffix.lower() == ".npy" else theirs.read_bytes()
    return None if content == tensor.tobytes() else describe(tensor, content, str(theirs), ours=True)
