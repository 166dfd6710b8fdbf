"""Jobs that once grew faster than their size, at a usual size and at ten times that."""

import os
import shutil

from bench.harness import FASTBIN, OUT, Program, table

_BUDGET_MB = 500
_SMALL = ("--preset", "bit", "--size", "8")
_TILES = 'version = 2\n[[steps]]\nop = "tiles"\nwidth = 256\nheight = 256\nstride = 128\n'


def _picture(path, size):
    from PIL import Image

    Image.new("L", size).save(path)
    return path


def _labels(place, folders):
    """Every folder has the same file names, as the sequences of a tracking dataset have."""
    picture = _picture(place / "one.png", (16, 16))
    names = [f"序列{folder}/img/{frame}.png" for folder in range(folders) for frame in range(5)]
    for name in names:
        (place / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(picture, place / "src" / name)
    (place / "val.txt").write_text("".join(f"{name} {row // 5}\n" for row, name in enumerate(names)), "utf-8")
    return [place / "src", *_SMALL, "--names", "index", "--labels", place / "val.txt", "--dry-run"]


def _small_groups(place, rows):
    import pyarrow
    from pyarrow import parquet

    images = [_picture(place / "one.png", (28, 28)).read_bytes()] * rows
    parquet.write_table(pyarrow.table({"image": images, "label": [1] * rows}), place / "a.parquet", row_group_size=100)
    return [place / "a.parquet", *_SMALL, "--batch-size", "500"]


def _repeated_image(place, rows):
    """One row group, in which a dictionary stores an image of 250 kB once."""
    import pyarrow
    from pyarrow import parquet

    images = pyarrow.DictionaryArray.from_arrays([0] * rows, [_picture(place / "one.bmp", (500, 500)).read_bytes()])
    parquet.write_table(pyarrow.table({"image": images}), place / "a.parquet", store_schema=False)
    return [place / "a.parquet", *_SMALL, "--batch-size", "100"]


def _tiles(place, images):
    picture = _picture(place / "one.png", (4000, 4000))
    (place / "src").mkdir()
    for number in range(images):
        os.link(picture, place / f"src/{number}.png")
    (place / "tiles.toml").write_text(_TILES)
    return [place / "src", "--recipe", place / "tiles.toml", "--limit", "1", "--dry-run"]


_JOBS = {
    "Joining labels to {:,} folders": (_labels, 600),
    "{:,} Parquet rows in groups of 100": (_small_groups, 5000),
    "One row group with the same image in {:,} rows": (_repeated_image, 400),
    "Listing {:,} images of 4000x4000 in tiles of 256 every 128": (_tiles, 30),
}


def growth(bench):
    rows = []
    for title, (make, size) in _JOBS.items():
        runs = []
        for count in (size, 10 * size):
            (place := bench.scratch / "growth").mkdir()
            source, *flags = make(place, count)
            words = [*FASTBIN, "convert", source, OUT, "-q", *flags]
            program = Program(words, {"FASTBIN_MEMORY_MB": str(_BUDGET_MB)}, source)
            runs.append(bench.watch(program, every=0.05))
            shutil.rmtree(place)
        usual, tenfold = runs
        times = [f"{usual.seconds:.1f}", f"{tenfold.seconds:.1f}", f"{tenfold.seconds / usual.seconds:.1f}"]
        rows.append([title.format(size), *times, usual.megabytes, tenfold.megabytes])
    bench.clear()
    header = [f"With a budget of {_BUDGET_MB} MB", "Seconds", "At ten times", "Ratio", "Peak MB", "At ten times"]
    return table(header, rows)
