"""Images that a list file names, or a list of paths."""

import logging
import os
from dataclasses import replace

from fastbin._base.errors import RefusedError
from fastbin._sources.disk import Folder
from fastbin._sources.files import FileReader
from fastbin._sources.finding import Finder
from fastbin._sources.folders import place_at
from fastbin._sources.labels import column_labels
from fastbin._sources.places import Place, has_image_suffix
from fastbin._sources.reader import Reader
from fastbin._sources.source import Source, split_archive
from fastbin._sources.tables import read_table

_log = logging.getLogger("fastbin")
_CHECKED_ENTRIES = 64  # Only a short list can fit the wrong encoding.


def given_place(source: Source) -> Place:
    if not os.path.isdir(source.detail) and not split_archive(source.detail):
        raise RefusedError(f"{source.detail}: no such folder or archive", "check --images")
    return place_at(source.detail)


def none_found(source: Source, places: list[str]) -> str:
    advice = "check --images, which must be" if source.detail else "give with --images"
    return f"in {' or '.join(places)}, with or without its folders and suffix; {advice} the folder that holds them"


def listed_reader(source: Source, place: Place, names: list[str], notes: list[str]) -> Reader:
    if not source.detail:
        _log.info("%s: using the images in %s", source.path, place.path)
    # A pipe's real path is another one each time.
    path = os.path.realpath(source.path) if os.path.isfile(source.path) else os.path.abspath(source.path)
    reader = place.reader(replace(source, path=path, detail=place.real_path), names)
    reader.notes += notes
    return reader


def list_file(source: Source) -> Reader:
    if has_image_suffix(source.path):
        raise RefusedError(f"{source.path} is one image", "give its folder, or a list file that names it")
    nearby = dict.fromkeys([os.path.dirname(source.path) or ".", "."])
    places = [given_place(source)] if source.detail else [Folder(path) for path in nearby]
    notes = list[str]()
    options = source.options
    missing = none_found(source, [place.path for place in places])
    table = read_table(source.path, list(map(Finder, places)), options.get("image_column"), notes, missing)
    names = table.lookup.names(table.entries, table.examples, notes)
    unusual = (entry for entry in table.entries[:_CHECKED_ENTRIES] if not entry.isascii())
    if odd := next((entry for entry in unusual if not table.lookup.match(entry).names), None):
        notes.append(f"{source.path} names {odd}, which is not there; if that is misspelt, save the list as UTF-8")
    reader = listed_reader(source, table.lookup.place, names, notes)
    if "labels" not in options:
        try:
            reader.labels = column_labels(table, options.get("label_column"), reader.notes)
        except RefusedError as doubt:
            if "label_column" in options:
                raise
            reader.label_problem = str(doubt)
            _log.info("no labels are kept. %s", doubt)
    return reader


def paths(source: Source) -> Reader:
    return FileReader(source, os.path.realpath(source.path), list(source.options["paths"]))
