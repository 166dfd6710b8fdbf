"""How a record of options is declared, checked, and built from keywords."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, overload

from fastbin._base.checks import WrongTypeError, unknown_key

_P = ParamSpec("_P")
_O = TypeVar("_O", bound="Options")
_A = TypeVar("_A")
_B = TypeVar("_B")
_C = TypeVar("_C")
_R = TypeVar("_R")


class ValueKind:
    """`check` takes a keyword and its value, and gives the value to keep. `argument` tells argparse the same."""

    def __init__(self, check: Callable[[str, Any], Any], **argument: Any) -> None:
        self.check = check
        self.argument = argument


class Option(NamedTuple):
    kind: ValueKind
    help: str  # Empty for a keyword that has no flag.
    flags: tuple[str, ...]
    argument: dict[str, Any]


def option(kind: ValueKind, help: str = "", *flags: str, default: Any = None, **argument: Any) -> Any:
    """A field of a record. Its flag is its name, unless `flags` spell it another way."""
    return field(default=default, metadata={"option": Option(kind, help, flags, kind.argument | argument)})


# Each method that a dataclass generates slows every start, so the records of `convert` do without two.
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    """None stands for an option that was not given, and becomes its default."""

    #: The heading in `--help` for the fields that a class declares itself.
    heading: ClassVar[str]

    def __post_init__(self) -> None:
        for each in fields(self):
            declared = each.metadata["option"]
            value = getattr(self, each.name)
            if value is None and declared.argument.get("required"):
                raise WrongTypeError(f"{each.name} is missing", f"give it: {declared.help}")
            checked = each.default if value is None or value is each.default else declared.kind.check(each.name, value)
            object.__setattr__(self, each.name, checked)

    @classmethod
    def declared(cls) -> Iterator[tuple[str, str, Option]]:
        """Each field's heading, name and declaration, in the order of the bases."""
        names = {each.name: each.metadata["option"] for each in fields(cls)}
        for owner in cls.__mro__:
            for name in inspect.get_annotations(owner):
                if name in names:
                    yield owner.heading, name, names.pop(name)  # type: ignore[attr-defined]

    @classmethod
    def from_keywords(cls: type[_O], keywords: Mapping[str, Any]) -> _O:
        names = [each.name for each in fields(cls)]
        if unknown := keywords.keys() - names:
            raise WrongTypeError(*unknown_key(min(unknown), names))
        return cls(**keywords)


class KeywordsOf(Generic[_P]):
    """Decorates a function whose last parameter is a record, so that it takes the record's fields as keywords."""

    def __init__(self, record: Callable[_P, Options]) -> None:
        self._record: Any = record

    @overload
    def __call__(self, function: Callable[[_A, _B, Any], _R]) -> Callable[Concatenate[_A, _B, _P], _R]: ...

    @overload
    def __call__(self, function: Callable[[_A, _B, _C, Any], _R]) -> Callable[Concatenate[_A, _B, _C, _P], _R]: ...

    def __call__(self, function: Any) -> Any:
        signature = inspect.signature(function)
        own = list(signature.parameters.values())[:-1]

        @functools.wraps(function)
        def with_keywords(*arguments: Any, **keywords: Any) -> Any:
            named = {each.name: keywords.pop(each.name) for each in own if each.name in keywords}
            bound = signature.replace(parameters=own).bind(*arguments, **named)
            bound.apply_defaults()
            return function(*bound.args, self._record.from_keywords(keywords))

        shown = [*own, *inspect.signature(self._record).parameters.values()]
        with_keywords.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
        return with_keywords
