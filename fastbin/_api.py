"""`fastbin.convert` and `fastbin.stream`."""

import logging
from collections.abc import Iterable, Iterator

from fastbin._base.checks import PathLike
from fastbin._convert.conversion import execute, prepare
from fastbin._convert.job import Report, as_recipe, fitted, job_of
from fastbin._loading.stream import Batch, batches
from fastbin._options.convert import ConvertOptions
from fastbin._options.record import KeywordsOf
from fastbin._options.stream import StreamOptions
from fastbin._recipe.recipe import Recipe, pipeline_of
from fastbin._sources import Source, open_source
from fastbin._system.machine import usable_cpus


@KeywordsOf(ConvertOptions)
def convert(
    source: PathLike | Iterable[PathLike], output: PathLike, recipe: Recipe | str, options: ConvertOptions
) -> Report:
    """Convert any source that `fastbin convert` takes, or a list of image paths, into tensor files.

    The keywords are the flags of `fastbin convert`. A bad image does not raise: it is logged and listed in the
    report. `progress` is called on this thread with the images done and the images to do.
    """
    return execute(prepare(job_of(source, output, recipe, options), options))


@KeywordsOf(StreamOptions)
def stream(source: PathLike | Iterable[PathLike], recipe: Recipe | str, options: StreamOptions) -> Iterator[Batch]:
    """The batches of a source, or of a list of image paths, in order and in bounded memory.

    The last batch may be short. A bad image raises `ImageError` when its batch is due.
    """
    recipe = as_recipe(recipe)
    pipeline_of(recipe)  # So that a refusal comes now, not at the first batch.
    reader = open_source(Source.at(source, options))
    reader.check_order(range(len(reader.names)), "a stream")
    for note in reader.notes:
        logging.getLogger("fastbin").warning("%s", note)
    return batches(*fitted(reader, recipe, options.batch_size), options.batch_size, options.workers or usable_cpus())
