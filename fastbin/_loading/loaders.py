"""The loader for a user's function, and which loader a job takes."""

from collections.abc import Callable

from fastbin._base.errors import ImageError
from fastbin._kernels.prepared import PreparedImages
from fastbin._loading.function import function_input
from fastbin._loading.loader import Load, Loader
from fastbin._recipe.recipe import Recipe, function_of
from fastbin._sources import Reader
from fastbin._sources.regions import RegionReader
from fastbin._steps.geometry import fixed_size
from fastbin._steps.spec import Size


def loader_of(reader: Reader, recipe: Recipe, stopped: Callable[[], bool]) -> Loader:
    if isinstance(reader, RegionReader):
        from fastbin._loading.regions import RegionLoader

        return RegionLoader(reader, recipe, stopped)
    return (_FunctionLoader if function_of(recipe) else Loader)(reader, recipe, stopped)


def recorded_size(reader: Reader, recipe: Recipe, index: int) -> Size:
    """The width and height that loading would note: the image's or, under a function, the tensor's."""
    if not function_of(recipe):
        return reader.decoded_size(index, recipe.decoder)
    if size := fixed_size(recipe.steps):
        return size
    load = Load([index], 0, lambda samples: None, {})
    loader_of(reader, recipe, lambda: False).load(load)
    if load.errors:
        raise ImageError(load.errors[index])
    return load.sizes[0], load.sizes[1]


class _FunctionLoader(Loader):
    def load(self, load: Load) -> None:
        from fastbin._pixels.function import FunctionPipeline

        reader = self._reader
        pipeline = self._pipeline
        assert isinstance(pipeline, FunctionPipeline)
        load.stamps.append(reader.stamps(load.indices))
        load.digests.append(reader.digests(load.indices))
        for position, index in enumerate(load.indices, load.first):
            if self._stopped():
                return
            try:
                with function_input(reader, index, pipeline.step.takes) as argument:
                    sample = pipeline.sample(argument)
                    load.sizes += sample.placement.size
                    load.consume(PreparedImages().add(sample, position))
            except ImageError as failure:
                load.errors[index] = str(failure)
