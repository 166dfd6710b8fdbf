"""Re-identification: how high a query's own vehicle or person ranks in the gallery, seen by another camera."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.record import option
from fastbin._options.values import SWITCH
from fastbin._score.features import POSTPROCESS_HELP, read_features
from fastbin._score.image_scores import ImageScores
from fastbin._score.inputs import stem_of
from fastbin._score.metrics import Metric, MetricTable
from fastbin._score.postprocess import FUNCTION
from fastbin._score.predictions import Predictions
from fastbin._system.threads import in_order

# VeRi's 0002_c002_00030600_0, Market-1501's 0002_c1s1_000451_03 and DukeMTMC's 0005_c2_f0046985.
_IDS = re.compile(r"(-?[0-9]{1,18})_c([0-9]{1,18})")
_JUNK = -1  # Market-1501 gives this identity to crops that must count neither way.
_DISTANCES_PER_BLOCK = 1 << 21


@dataclass(frozen=True, kw_only=True)
class Reid(Metric):
    """re-identification: mAP and rank-1, -5 and -10"""

    keys = ("map", "rank1", "rank5", "rank10")
    reads_vectors = True
    example = "--inputs query_bins gallery_bins"
    folders = 2

    normalize: bool = option(SWITCH, "L2-normalise each feature vector first", default=False)
    postprocess: Any = option(FUNCTION, POSTPROCESS_HELP)

    def measure(self, *results: Predictions) -> MetricTable:
        return _reid(results[0], results[1], self.postprocess, self.normalize)

    def more_lines(self, table: MetricTable) -> Iterator[str]:
        count = table["queries_without_match"]
        read = f", output {table['output']} read as {table['dtype']}" if "dtype" in table else ""
        skipped = f", {count:,} more skipped for having no match" if count else ""
        yield f"{table['queries']:,} queries in a gallery of {table['gallery']:,}{read}{skipped}"


def _reid(query: Predictions, gallery: Predictions, postprocess: Any, normalize: bool) -> MetricTable:
    query_ids, query_cameras = _identities(query)
    gallery_ids, gallery_cameras = _identities(gallery)
    queries, described = read_features(query, postprocess, normalize, largest=True)
    entries, _ = read_features(gallery, postprocess, normalize, largest=True)
    if queries.shape[1] != entries.shape[1]:
        raise RefusedError(
            f"{query.folder.path} has {queries.shape[1]:,} values per image and {gallery.folder.path} has "
            f"{entries.shape[1]:,}",
            "give the results of one model, or check --output and --dtype",
        )
    # Moving the origin changes no distance, and keeps float32 from cancelling in |a|² + |b|² - 2ab.
    centre = entries.mean(axis=0)
    queries -= centre
    entries -= centre
    lengths = np.einsum("ij,ij->i", entries, entries)
    step = max(1, _DISTANCES_PER_BLOCK // len(entries))

    def judge(start: int) -> list[tuple[float, int, int]]:
        """The average precision, the first match's rank and the index of each query in a block that has a match."""
        judged = []
        # A query's own length is the same along its row, and so does not change the order.
        for index, distances in enumerate(lengths - 2 * (queries[start : start + step] @ entries.T), start):
            same = gallery_ids == query_ids[index]
            counted = ~(same & (gallery_cameras == query_cameras[index])) & (gallery_ids != _JUNK)
            ranks = np.flatnonzero(same[counted][np.argsort(distances[counted], kind="stable")])
            if len(ranks):
                judged.append((float(np.mean(np.arange(1, len(ranks) + 1) / (ranks + 1))), int(ranks[0]), index))
        return judged

    judged = []
    starts = range(0, len(queries), step)
    for start, block in zip(starts, in_order(judge, starts, query.threads), strict=True):
        judged += block
        if query.options.progress:
            query.options.progress(min(start + step, len(queries)), len(queries))
    if not judged:
        raise RefusedError(
            f"no query in {query.folder.path} has a match from another camera in {gallery.folder.path}",
            "give the query's results first and the gallery's second",
        )
    precisions, firsts, _ = np.array(judged).T
    samples = query.samples
    answer = "AP {:.3f}; the first match has rank {:.0f}".format
    matched = [samples[index] for _, _, index in judged]
    query.image_scores = ImageScores(matched, precisions, lambda at: answer(precisions[at], firsts[at] + 1))
    return {
        "map": float(precisions.mean()),
        **{f"rank{rank}": float(np.mean(firsts < rank)) for rank in (1, 5, 10)},
        "queries": len(judged),
        "queries_without_match": query.images - len(judged),
        "gallery": gallery.images,
        **described,
        "images": query.images + gallery.images,
        "part": "; ".join(dict.fromkeys(query.parts + gallery.parts)) or None,
    }


def _identities(results: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """Each image's identity and camera. Numbers of class folders would not agree between query and gallery."""
    pairs = []
    for sample in results.samples:
        if not (match := _IDS.match(stem_of(sample.name))):
            raise RefusedError(
                f"{results.inputs.origin}: the name {sample.name!r} does not begin with an identity and a camera, as "
                "0002_c002_00030600_0.jpg does",
                "give --inputs, or --labels with the images' names in order",
            )
        labelled = isinstance(sample.label, int) and not results.inputs.labels_number_folders
        pairs.append((sample.label if labelled else int(match[1]), int(match[2])))
    identities, cameras = np.array(pairs).T
    return identities.copy(), cameras.copy()
