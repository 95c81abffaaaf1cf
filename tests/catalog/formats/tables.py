"""Helpers for the tests of reading and writing."""

from itertools import pairwise

import numpy as np

from daskdr.catalog.formats import open_source
from daskdr.catalog.source import Column
from daskdr.catalog.writing import write_table
from daskdr.engine.blocks import Blocks


def read_all(location, table=None, **options):
    source = open_source(location, table, **options)
    return source.read(list(source.columns), 0, source.n_rows)


def cells(values):
    """An array as nested lists, with None for every kind of missing value."""

    def plain(value):
        if isinstance(value, list):
            return [plain(each) for each in value]
        return None if value == "" or value != value else value

    return plain(values.tolist())


def assert_same(actual, expected):
    assert {name: cells(values) for name, values in actual.items()} == {
        name: cells(np.ma.asarray(values)) for name, values in expected.items()
    }


def write(location, table, cuts=(), columns=None, **options):
    """Write a dict of arrays, in blocks that end at `cuts`."""
    columns = columns or [
        Column(name, values.dtype, values.shape[1] if values.ndim == 2 else None)
        for name, values in table.items()
    ]
    bounds = [0, *cuts, len(next(iter(table.values())))]
    blocks = [{name: v[a:b] for name, v in table.items()} for a, b in pairwise(bounds)]
    write_table(location, columns, Blocks.of(*blocks), np.diff(bounds).tolist(), **options)
