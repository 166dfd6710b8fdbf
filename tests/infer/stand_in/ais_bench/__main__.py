"""The command line, as far as the manual uses it: one batch per file, and raw results."""

import argparse
from pathlib import Path

import numpy as np

from .infer.interface import InferSession

parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in ("--model", "--input", "--output"):
    parser.add_argument(flag, required=True)
parser.add_argument("--outfmt", choices=["BIN"])
parser.add_argument("--output_dirname", default="2024_01_01-00_00_00")
args = parser.parse_args()

session = InferSession(0, args.model)
results = Path(args.output, args.output_dirname)
results.mkdir(parents=True)
for files in zip(*(sorted(Path(folder).glob("*.bin")) for folder in args.input.split(","))):  # noqa: B905
    pairs = zip(files, session.get_inputs())  # noqa: B905
    feeds = [np.fromfile(file, wanted.datatype.name).reshape(wanted.shape) for file, wanted in pairs]
    for number, output in enumerate(session.infer(feeds)):
        output.tofile(results / f"{files[0].name.partition('.')[0]}_{number}.bin")
