"""Which category each of a detector's labels stands for: as the user states, or as the only reading that is left."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastbin._base.checks import PathLike
from fastbin._base.errors import RefusedError
from fastbin._score.annotations import Annotations
from fastbin._score.detector_options import NUMBERINGS
from fastbin._sources.classes import number_classes

# By id from 1. A dash stands for an id that COCO leaves unused.
_COCO_NAMES = (
    "person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant - stop_sign parking_meter "
    "bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie suitcase "
    "frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle - "
    "wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair "
    "couch potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven "
    "toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"
)
_COCO_IDS = {name.replace("_", " "): id for id, name in enumerate(_COCO_NAMES.split(), 1) if name != "-"}
_DETR_CLASSES = 91


class Numbering(NamedTuple):
    name: str
    ids: dict[int, int | None]  # By label. None for a class that the annotations leave out.
    drops_others: bool = False  # Whether any other label is such a class too, and no error.

    @property
    def classes(self) -> int:
        """Of a model that has a score for each label from 0."""
        return max(self.ids, default=-1) + 1


class Numberings:
    """The ways in which a model may count the categories of these annotations."""

    def __init__(self, truth: Annotations, stated: str | None, classes: PathLike | None) -> None:
        self._truth = truth
        self._names = {category["id"]: category["name"] for category in truth.categories}
        listed = list(self._names)
        coco = list(_COCO_IDS.values())
        # Such a file may hold only some of a COCO model's classes.
        self._is_coco = all(_COCO_IDS.get(name.lower()) == id for id, name in self._names.items())
        ids = coco if self._is_coco else listed
        tables = {
            "0": enumerate(listed),
            "1": enumerate(listed, 1),
            "sorted-0": enumerate(sorted(listed)),
            "sorted-1": enumerate(sorted(listed), 1),
            "id": ((id, id) for id in ids),
            "id-1": ((id - 1, id) for id in ids if id),
            "coco": enumerate(coco),
        }
        self._all = {
            name: Numbering(name, {label: id if id in self._names else None for label, id in pairs})
            for name, pairs in tables.items()
        }
        self._stated = self._all.get(stated or "")
        if stated and classes:
            raise RefusedError("--numbering and --classes both say what the labels mean", "give one of them")
        if classes:
            self._stated = Numbering("classes", self._by_names(str(classes)))
        if not self._stated and not truth.has_order:
            raise RefusedError(
                f"{truth.path} names its classes, and does not say how a model numbers them",
                "give the model's class names in its order with --classes FILE; for alphabetical order, give "
                "--numbering 0, or --numbering 1 if label 0 is the background",
            )

    def _by_names(self, path: str) -> dict[int, int | None]:
        """The model needs a class for each category that has objects."""
        ids = list(self._names)
        try:
            labels = number_classes(path, list(self._names.values()), [])
        except RefusedError:
            if not (ids := sorted(self._truth.used_categories)):
                raise
            labels = number_classes(path, [self._names[id] for id in ids], [])
        if len(set(labels)) < len(ids):
            raise RefusedError(f"two categories of {self._truth.path} are one class in {path}", "give --numbering")
        return dict(zip(map(int, labels), ids, strict=True))

    def _possible(self, names: Sequence[str] = NUMBERINGS) -> list[Numbering]:
        if self._stated:
            return [self._stated]
        possible = {name: name in names for name in NUMBERINGS}
        possible["coco"] &= self._is_coco
        if 0 in self._names:
            possible["id-1"] = self._truth.has_placeholder
        return [self._all[name] for name in NUMBERINGS if possible[name]]

    def fits(self, classes: int) -> bool:
        """Whether some reading has just so many classes."""
        return bool(self._fitting(classes))

    def _fitting(self, classes: int, names: Sequence[str] = NUMBERINGS) -> list[Numbering]:
        # YOLO's label files may lack the last class, so one class more proves no background.
        possible = self._possible(["0"] if self._truth.form == "yolo" else names)
        fitting = [each for each in possible if each.classes == classes]
        if fitting or classes != _DETR_CLASSES or "id" not in names or (self._stated and self._stated.name != "id"):
            return fitting
        # DETR's own count, with COCO's ids under other names.
        agrees = all(id in _COCO_IDS.values() and _COCO_IDS.get(name, id) == id for id, name in self._names.items())
        return [self._all["id"]] if agrees else []

    def for_classes(self, classes: int, names: Sequence[str]) -> Numbering:
        """For a model that is known to have so many."""
        if self._stated:
            if self._stated.name == "classes" and self._stated.classes > classes:
                raise RefusedError(
                    f"--classes names {self._stated.classes:,} classes or more, and the model has {classes:,}",
                    "list only the model's classes",
                )
            return self._stated._replace(drops_others=True)
        if fitting := self._fitting(classes, names):
            return self._agreed(fitting, range(classes))._replace(drops_others=True)
        readings = self._possible() + ([self._all["coco"]] if classes == len(_COCO_IDS) else [])
        cause = f"the model has {classes:,} classes, and {self._truth.path} lists {len(self._names):,} categories"
        raise self._refusal(cause, readings, range(classes))

    def for_labels(self, found: Iterable[Iterable[int]], names: Sequence[str]) -> Numbering:
        """For a model that gives only labels. They are read until one meaning is left, or to their end."""
        if self._stated:
            return self._stated._replace(drops_others=self._stated.name not in ("0", "1", "sorted-0", "sorted-1"))
        if len(names) == 1:
            return self._all[names[0]]
        left = self._possible(names)
        seen: set[int] = set()
        for labels in found:
            seen.update(labels)
            left = [each for each in left if seen <= each.ids.keys()]
            if not left:
                cause = (
                    f"the labels run from {min(seen)} to {max(seen)}, which no numbering of the "
                    f"{len(self._names):,} categories in {self._truth.path} explains"
                )
                raise self._refusal(f"{cause} (if the model has more, add --num-classes N)", self._possible(), seen)
            if all(each.ids == left[0].ids for each in left):
                break
        return self._agreed(left, seen)

    def _agreed(self, readings: list[Numbering], labels: Iterable[int]) -> Numbering:
        if len({tuple(map(each.ids.get, labels)) for each in readings}) > 1:
            cause = f"the model's labels can number the categories of {self._truth.path} in more than one way"
            raise self._refusal(cause, readings, labels)
        return readings[0]

    def _refusal(self, cause: str, readings: list[Numbering], labels: Iterable[int]) -> RefusedError:
        labels = sorted(labels)
        distinct: dict[tuple[int | None, ...], Numbering] = {}
        for each in readings:
            distinct.setdefault(tuple(map(each.ids.get, labels)), each)
        # The label on which they differ most shows each one's meaning.
        label = max(labels, key=lambda label: len({each.ids.get(label) for each in distinct.values()}))
        flags = [
            f"--numbering {each.name} (label {label} is {self._names.get(each.ids.get(label), 'not scored')})"
            for each in distinct.values()
        ]
        return RefusedError(cause, f"give {' or '.join(flags)}, or the model's class names with --classes FILE")
