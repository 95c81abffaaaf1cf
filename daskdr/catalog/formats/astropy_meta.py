"""What astropy writes beside a table: a YAML header, and masks as columns of their own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from daskdr.catalog.formats.encoding import plain_text, with_nulls
from daskdr.catalog.source import Column, RangeSource, Table
from daskdr.core.arrays import Array


def parse_header(lines: Iterable[str]) -> dict[str, Any]:
    """The header as plain strings, lists and dicts. The base loader runs no tag's constructor."""
    return dict(yaml.load("\n".join(lines), yaml.BaseLoader))


def annotate(columns: Mapping[str, Column], header: Mapping[str, Any]) -> dict[str, Column]:
    """The columns with the units and descriptions that a header gives them, and its masks."""
    masks = _declared_masks(header.get("meta"))
    entries = {entry["name"]: entry for entry in header.get("datatype", ())}
    return {
        name: replace(
            column,
            unit=entries.get(name, {}).get("unit") or column.unit,
            description=entries.get(name, {}).get("description") or column.description,
            is_mask=column.is_mask or name in masks,
        )
        for name, column in columns.items()
    }


def apply_masks(source: RangeSource) -> RangeSource:
    """The source with each declared mask ``NAME.mask`` applied to the column ``NAME``."""
    masks = {
        name: mask.name
        for name, column in source.columns.items()
        if (mask := source.columns.get(f"{name}.mask"))
        and mask.is_mask
        and mask.dtype.kind == "b"
        and mask.width == column.width
    }
    return _MaskedSource(source, masks) if masks else source


def _declared_masks(meta: Any) -> set[str]:
    """The names of the masks. astropy writes `meta` as a mapping, or as a list of them."""

    def members(node: Any, key: str | None = None) -> list[Any]:
        nodes = [
            each for each in (node if isinstance(node, list) else [node]) if isinstance(each, dict)
        ]
        return [value for each in nodes for name, value in each.items() if key in (None, name)]

    columns = members(members(meta, "__serialized_columns__"))
    return set(map(plain_text, members(members(columns, "mask"), "name")))


class _MaskedSource(RangeSource):
    def __init__(self, source: RangeSource, masks: dict[str, str]) -> None:
        self._source, self._masks = source, masks
        self.label, self.n_rows, self.in_memory = source.label, source.n_rows, source.in_memory
        self.left_out, self.faults = source.left_out, source.faults
        self.coordinates = source.coordinates
        hidden = set(masks.values())
        self.columns = {name: c for name, c in source.columns.items() if name not in hidden}

    def read(self, names: Sequence[str], start: int, stop: int) -> Table:
        masks = {name: self._masks[name] for name in names if name in self._masks}
        table = self._source.read([*names, *masks.values()], start, stop)
        for name, mask in masks.items():
            table[name] = with_nulls(table[name], np.ma.filled(table.pop(mask), True))
        return table

    def chunk_bounds(self, name: str) -> Array | None:
        return self._source.chunk_bounds(name)

    def stream_bounds(self) -> Array | None:
        return self._source.stream_bounds()

    def fingerprint(self) -> str | None:
        return self._source.fingerprint()
