"""The `convert` command whose tensors have the shapes that a model is given on a device."""

from collections.abc import Sequence

from fastbin._base.errors import ImageError
from fastbin._recipe.onnx_files import PIXEL_MASK, fixed_sides
from fastbin._recipe.recipe import Recipe
from fastbin._steps.geometry import geometry_of
from fastbin._steps.spec import Size
from fastbin.export._models.network import Network
from fastbin.export._plan import Feeding, Input

_CONVERT = ("fastbin", "convert", "IMAGES", "bins")


def makes(recipe: Recipe | None, image: Input) -> bool:
    return recipe is not None and recipe.dtype == image.dtype and recipe.shape in (None, image.shape[1:])


def feeding_of(network: Network, inputs: Sequence[Input], recipe: Recipe | None, named: Sequence[str]) -> Feeding:
    """`named` are the user's flags for the recipe. Without them it is the network's own, if that can be read."""
    image = inputs[0]
    batch = ("--batch-size", str(image.shape[0])) if image.shape[0] > 1 else ()
    if recipe is None:
        return _by_users_code(network, image, batch)
    own_file = (*_CONVERT, "--recipe", "FILE", *batch)
    if not makes(recipe, image):
        note = "The model's own preprocessing does not make this input, so its tensors need a recipe that does"
        return Feeding(own_file, notes=(note,))
    command = (*_CONVERT, *(named or network.recipe_flags))
    # Under its name in transformers, also if the user has renamed it.
    mask = next(
        (new for old, new in zip(network.inputs or inputs, inputs, strict=True) if old.name == PIXEL_MASK), None
    )
    rest = (*batch, *(("--geometry-out", f"mask:{mask.dtype}=masks") if mask else ()))
    if recipe.shape:
        return Feeding((*command, *rest), mask)
    largest = _largest_size(recipe)
    if image.open_sides and not (mask and largest):
        note = "Its preprocessing gives each image its own size, so the height and width are dynamic, also for ATC"
        return Feeding((*command, "--format", "npy", *rest[len(batch) :]), mask, notes=(note,))
    size = largest if image.open_sides else fixed_sides(recipe.layout, image.shape)
    if size is None:
        return Feeding(own_file, notes=("The recipe does not make an input with these axes; give one that does",))
    padding = ("--pad-to", f"{size[0]}x{size[1]}")
    holds_all = largest is not None and largest[0] <= size[0] and largest[1] <= size[1]
    if named or (mask and holds_all):
        note = f"Its preprocessing gives each image its own size, so the tensors are padded to {padding[1]}"
        note += "" if holds_all else ", and an image that comes out larger is refused"
        return Feeding((*command, *padding, *rest), mask, size, (note,))
    note = f"The model's own preprocessing does not make {padding[1]} of every image, so give a recipe that does"
    note += f". A model of {largest[0]}x{largest[1]} would take its own, padded" if mask and largest else ""
    return Feeding((*own_file, *rest[len(batch) :]), mask, notes=(note,), other_recipe=True)


def _by_users_code(network: Network, image: Input, batch: tuple[str, ...]) -> Feeding:
    if not network.inputs:
        return Feeding((*_CONVERT, *network.recipe_flags, *batch))
    form = ("--function-varies", "--format", "npy") if image.open_sides else batch
    note = "fastbin has no recipe for this model's preprocessing, so its tensors need a function of yours"
    return Feeding((*_CONVERT, "--function", "MODULE:NAME", *form), notes=(note,))


def _largest_size(recipe: Recipe) -> Size | None:
    """None if the tensors grow with the image, or with its proportions."""

    def around(long: int, short: int) -> Size:
        sizes = [geometry_of(recipe.steps, *sides).size for sides in ((long, long), (long, short), (short, long))]
        return max(width for width, _ in sizes), max(height for _, height in sizes)

    try:
        size = around(1 << 13, 1 << 10)
        return size if size == around(1 << 14, 1 << 10) else None
    except ImageError:
        return None
