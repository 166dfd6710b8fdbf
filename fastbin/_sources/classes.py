"""Numbers class folders or words as a file of classes does."""

import logging
from collections.abc import Iterable, Sequence

from fastbin._base.errors import RefusedError
from fastbin._sources.class_files import proven_reading, read_classes
from fastbin._sources.sample import Label

_log = logging.getLogger("fastbin")


def number_classes(path: str, labels: Sequence[Label], classes: Sequence[str]) -> list[Label]:
    """Each label's number in the file. `classes` are the names of the labels 0, 1, 2..., if they have any."""
    words = {
        label: classes[label] if isinstance(label, int) and 0 <= label < len(classes) else str(label)
        for label in dict.fromkeys(labels)
    }
    reading, numbers = proven_reading(path, words.values())
    first_with: dict[int, str] = {}
    for word, number in numbers.items():
        if (other := first_with.setdefault(number, word)) != word:
            cause = f"{path} gives both {other!r} and {word!r} the number {number}"
            if reading.by_line:
                raise RefusedError(cause, "give each class a line of its own, or write its number beside it")
            _log.warning("%s", cause)  # A stated number may join classes on purpose.
            break
    for word in list(numbers)[:1]:
        _log.info("%s: %s is class %d", path, word, numbers[word])
    return [numbers[words[label]] for label in labels]


def class_count(path: str, words: Iterable[str] = ()) -> int:
    """The highest number plus 1. `words` are classes that the file must have, which may rule out a reading."""
    return max(read_classes(path, words)) + 1
