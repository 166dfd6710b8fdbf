"""Reads a file of classes: JSON, YAML, a table with numbers, or one class on each line."""

from typing import Any

from fastbin._base.errors import RefusedError
from fastbin._sources.rows import whole_number

Classes = dict[int, list[str]]  # Each number's names. The first is the one to show.


def yaml_table(path: str, text: str) -> dict[str, Any]:
    """Every value stays text, so that the classes `no` and `007` keep their names."""
    import yaml

    try:
        table = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise RefusedError(f"{path}: not valid YAML ({' '.join(str(error).split())})", "correct it") from None
    return table if isinstance(table, dict) else {"names": table}


def yaml_classes(path: str, table: dict[str, Any]) -> Classes:
    names = table.get("names")
    pairs = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    classes = {whole_number(str(number)): [name] for number, name in pairs}
    if not classes or None in classes or not all(isinstance(name, str) for (name,) in classes.values()):
        raise RefusedError(f"{path} has no list of classes under `names`", "write it as: names: [cat, dog]")
    if whole_number(str(table.get("nc") or len(classes))) != len(classes):
        raise RefusedError(f"{path} has {len(classes)} names, but nc is {table['nc']}", "correct one of them")
    return classes  # type: ignore[return-value]
