"""Archives and Parquet against the folder, and the time and memory of listing very large sources."""

import json
import shutil
import sys
import tarfile
import zipfile

from bench.harness import FASTBIN, OUT, Program, table

_IMAGES, _LINES, _ANNOTATED, _ANNOTATION_BYTES = 1500, 1_300_000, 118_287, 450e6
_ROWS_PER_GROUP = 100  # As Hugging Face writes images.


def _convert(source, *flags):
    return Program([*FASTBIN, "convert", source, OUT, "--preset", "imagenet", "-q", *flags], source=source)


def _packed(folder, place):
    import pyarrow
    from pyarrow import parquet

    paths = sorted(folder.iterdir())
    forms = {"zip, stored": "s.zip", "zip, deflated": "d.zip", "Plain tar": "a.tar", "Parquet": "a.parquet"}
    for name, method in (("s.zip", zipfile.ZIP_STORED), ("d.zip", zipfile.ZIP_DEFLATED)):
        with zipfile.ZipFile(place / name, "w", method, compresslevel=1) as archive:
            for path in paths:
                archive.write(path, f"val/{path.name}")
    with tarfile.open(place / "a.tar", "w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
        archive.add(folder, "val")
    rows = pyarrow.table({"image": [{"bytes": path.read_bytes(), "path": path.name} for path in paths]})
    # A dictionary would store the repeated photographs once.
    parquet.write_table(rows, place / "a.parquet", row_group_size=_ROWS_PER_GROUP, use_dictionary=False)
    return {title: place / name for title, name in forms.items()}


def _containers(bench, place):
    folder = bench.datasets.get("imagenet", _IMAGES)
    programs = {title: _convert(path) for title, path in ({"Folder": folder} | _packed(folder, place)).items()}
    wanted = None
    for title, program in programs.items():
        bench.clear()
        bench.output_of(Program([*program.words, "--sample", "100"]))
        found = bench.digests()
        if not found or found != (wanted := wanted or found):
            sys.exit(f"{title} does not give the folder's bytes")
    times = bench.interleaved(programs)
    rows = [[title, f"{took:.2f}", f"{took.median / times['Folder'].median:.2f}"] for title, took in times.items()]
    return table([f"`imagenet`, {_IMAGES:,} images", "Seconds", "Time / the folder's"], rows)


def _listings(bench, place):
    """Only the ten images that are converted exist, as in a first try on a part of a dataset."""
    from PIL import Image

    names = [f"n{row // 1300:08}/n{row // 1300:08}_{row:07}.JPEG" for row in range(_LINES)]
    (place / "train.txt").write_text("".join(f"{name} {row // 1300}\n" for row, name in enumerate(names)))
    (place / names[0]).parent.mkdir()
    for name in names[:10]:
        shutil.copyfile(bench.datasets.photographs[0], place / name)
    width, height = Image.open(place / names[0]).size
    url = "http://example.invalid/train2017/000000000000.jpg"
    common = {"license": 1, "coco_url": url, "flickr_url": url, "date_captured": "2013-11-14 11:18:45"}
    images = [
        {**common, "file_name": names[row], "width": width, "height": height, "id": row} for row in range(_ANNOTATED)
    ]
    polygon = json.dumps({"segmentation": [[123.45] * 52], "area": 1.5, "image_id": 1, "bbox": [12.34] * 4, "id": 1})
    with open(place / "train.json", "w") as file:
        file.write('{"annotations": [')  # First, which is the slower order.
        while file.tell() < _ANNOTATION_BYTES - 300 * _ANNOTATED:
            file.write(f"{polygon}, " * 1000)
        file.write(f'{polygon}], "images": {json.dumps(images)}}}')
    size = (place / "train.json").stat().st_size
    sources = {f"A list of {_LINES:,} lines": "train.txt", f"{size / 1e6:.0f} MB of annotations": "train.json"}
    rows = []
    for title, name in sources.items():
        program = _convert(place / name, "--limit", "10")
        megabytes = bench.peak_megabytes(program)  # In a run of its own: looking at so much memory slows it down.
        bench.prepare(program)
        seconds = bench.seconds(program)
        if len(bench.digests()) != 10:
            sys.exit(f"{title} did not give ten tensors")
        rows.append([title, f"{seconds:.1f}", megabytes])
    return table(["With `--limit 10`", "Seconds", "Peak MB"], rows)


def sources(bench):
    tables = []
    for measure in (_containers, _listings):
        (place := bench.scratch / "packed").mkdir()
        tables.append(measure(bench, place))
        shutil.rmtree(place)
    bench.clear()
    return "\n\n".join(tables)
