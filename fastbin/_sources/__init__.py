"""Lists a dataset's samples in order. A `Source` says where they are, and is kept in the manifest."""

from fastbin._sources.dataset import Dataset, Source

__all__ = ["Dataset", "Source", "list_samples"]


def list_samples(source: Source) -> Dataset:
    if source.kind in ("folder", "tree", "image-folder"):
        from fastbin._sources import folders

        lister = {"folder": folders.flat, "tree": folders.tree, "image-folder": folders.image_folder}
        return lister[source.kind](source)
    if source.kind in ("list", "annotations"):
        from fastbin._sources import listed

        return listed.list_file(source) if source.kind == "list" else listed.annotations(source)
    if source.kind == "veri":
        from fastbin._sources.veri import veri

        return veri(source)
    from fastbin._sources.cifar import cifar10

    return cifar10(source)
