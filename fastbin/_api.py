"""`fastbin.convert` and `fastbin.stream`."""

import logging
from collections.abc import Iterable, Iterator

from fastbin._base.checks import PathLike
from fastbin._base.errors import ImageError
from fastbin._convert.conversion import execute, prepare
from fastbin._convert.job import Failure, Report, as_recipe, fitted, job_of
from fastbin._loading.stream import Batch, batches
from fastbin._options.convert import ConvertOptions
from fastbin._options.record import KeywordsOf
from fastbin._options.stream import StreamOptions
from fastbin._recipe.recipe import Recipe, pipeline_of
from fastbin._sources import Source, open_source

_log = logging.getLogger("fastbin")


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

    `limit`, `shard` and `last_batch` are as in `convert`, but the last batch is short by default. A bad image raises
    `ImageError` when its batch is due. With `on_error="skip"` it is logged and left out, and the next images fill
    its batch. A function as `on_error` is called with the `Failure` in place of that log line.
    """
    recipe = as_recipe(recipe)
    pipeline_of(recipe)  # So that a refusal comes now, not at the first batch.
    reader = open_source(Source.at(source, options))
    reader.check_order(range(len(reader.names)), "a stream")
    samples, recipe = fitted(reader, recipe, options.batch_size)
    for note in samples.notes:
        _log.warning("%s", note)

    def report(index: int, reason: str) -> None:
        image = samples.describe(index)
        if callable(options.on_error):
            options.on_error(Failure(image, reason))
        elif options.on_error == "skip":
            _log.error("%s: %s", image, reason)
        else:
            raise ImageError(f"{image}: {reason}")

    return batches(samples, recipe, options, report)
