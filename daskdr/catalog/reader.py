"""One stored block as clean values: codes masked, columns derived, rows filtered."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from daskdr.catalog.expression import Expression, Origin
from daskdr.catalog.formats.encoding import with_nulls
from daskdr.catalog.levels import Label, level_numbers
from daskdr.catalog.missing import Codes, Findings
from daskdr.catalog.schema import ROW_NUMBER, Schema, Variable
from daskdr.catalog.source import Table
from daskdr.core.arrays import Array, shared_matrix, take_rows, true_cells
from daskdr.core.codes import is_code
from daskdr.core.extremes import extremes
from daskdr.core.gaps import NULL, gaps_of, kinds_of_cells
from daskdr.engine.blocks import lazy

_FEW_COLUMNS = 4


class Reader:
    """How to compute some variables from a block of stored columns.

    With `verbatim`, stored variables pass through unscreened, as identifiers and labels must.
    A variable that has `levels` is read as their numbers. With `tags_gaps`, the matrix holds the
    NaN of its kind in each gap.
    """

    def __init__(
        self,
        schema: Schema,
        variables: Sequence[Variable],
        where: str | None,
        codes: Codes,
        *,
        verbatim: bool = False,
        levels: Mapping[str, Sequence[Label]] | None = None,
        tags_gaps: bool = False,
    ) -> None:
        self.variables = tuple(variables)
        self.codes = codes
        self.where = where
        self.levels = {v.name: levels[v.name] for v in variables if levels and v.name in levels}
        self.tags_gaps = tags_gaps
        self.copies = [schema.field_of(variable) for variable in variables]
        formulas = [v.formula for v, name in zip(variables, self.copies, strict=True) if not name]
        self.expressions = {text: Expression(text) for text in {*formulas, where} if text}
        copied = [name for name in self.copies if name]
        used = sorted({name for each in self.expressions.values() for name in each.names})
        self.elements = {name: schema.elements(name) for name in [*copied, *used]}
        screened = [
            e for name in (used if verbatim else self.elements) for e in self.elements[name]
        ]
        self.fields = {name: schema.fields[name] for name in [*self.elements, *screened]}
        self.numeric = tuple(
            n for n in dict.fromkeys(screened) if not self.fields[n].column.is_text
        )
        self.position = {name: j for j, name in enumerate(self.numeric)}
        self.numbered = schema.virtual_row_number and ROW_NUMBER in self.fields
        stored = dict.fromkeys(field.column.name for field in self.fields.values())
        self.stored = tuple(name for name in stored if name != ROW_NUMBER or not self.numbered)
        self.plain = not self.levels and tuple(self.copies) == self.numeric[: len(self.copies)]
        self.runs = self._find_runs()

    def with_codes(self, codes: Codes) -> Reader:
        """The same reader under other codes."""
        other = copy(self)
        other.codes = codes
        return other

    def read(self, table: Table, first_row: int, *, profiled: bool = False) -> Values:
        """The values of a block. Guessing codes needs `profiled`, which also keeps findings."""
        n_rows = len(next(iter(table.values())))
        if self.numbered:
            table = {**table, ROW_NUMBER: np.arange(first_row, first_row + n_rows)}
        return Values(self, table, first_row, n_rows, profiled)

    def _find_runs(self) -> list[tuple[str, slice]]:
        """The numeric fields as runs of stored columns, so that each is copied at once."""
        runs: list[tuple[str, slice]] = []
        for name in self.numeric:
            column, element = self.fields[name]
            start = stop = element or 0
            if runs and runs[-1][0] == column.name and runs[-1][1].stop == start:
                start = runs.pop()[1].start
            runs.append((column.name, slice(start, stop + 1)))
        return runs


@dataclass
class Values:
    """One block under a `Reader`. Each part is computed when first asked for."""

    reader: Reader
    table: Table
    first_row: int
    n_stored: int
    profiled: bool

    @lazy
    def kept(self) -> Array | None:
        """The numbers of the rows that pass the filter; None if there is no filter."""
        where = self.reader.where
        return None if where is None else np.flatnonzero(abs(self._evaluate(where)) > 0)

    @property
    def n_rows(self) -> int:
        """How many rows pass the filter."""
        return self.n_stored if self.kept is None else len(self.kept)

    def row_numbers(self) -> Array:
        """The stored number of each row that passes the filter."""
        return self.first_row + (np.arange(self.n_stored) if self.kept is None else self.kept)

    @property
    def findings(self) -> Findings:
        """What a `profiled` block shows about codes."""
        findings = self._screening[1]
        assert findings is not None
        return findings

    def matrix(self, rows: Array | None = None) -> Array:
        """Scalar variables as floats, at `rows` of those kept. Entries in `gaps` are not data."""
        if self.kept is not None:
            rows = self.kept if rows is None else self.kept[rows]
        reader = self.reader
        if rows is not None and reader.plain and not (reader.tags_gaps or "_floats" in vars(self)):
            return self._side_by_side(rows)[:, : len(reader.copies)]
        matrix = self._tagged if reader.tags_gaps else self._matrix
        return matrix if rows is None else take_rows(matrix, rows)

    def gaps(self) -> Array | None:
        """Which entries of `matrix` are missing; None if it is known that none is."""
        gaps = self._gaps
        return gaps if gaps is None or self.kept is None else take_rows(gaps, self.kept)

    def gap_cells(self) -> tuple[Array, Array]:
        """The row and the column in `matrix` of each gap. Gaps are few, so a list is quickest."""
        return self._gap_cells if self.kept is None else true_cells(self.gaps())

    def incomplete(self) -> tuple[Array | None, Array]:
        """Which rows lack a value (None if none does), and how many lack each variable."""
        rows, columns = self.gap_cells()
        counts = np.bincount(columns, minlength=len(self.reader.variables))
        if not len(rows):
            return None, counts
        lacking = np.zeros(self.n_rows, bool)
        lacking[rows] = True
        return lacking, counts

    def scalar(self) -> Array:
        """The only variable, as float64 with NaN for what is missing."""
        (variable,), (name,) = self.reader.variables, self.reader.copies
        values = self.numbers(name) if name else self._computed(variable)
        return values if self.kept is None else values[self.kept]

    def columns(self) -> Table:
        """Each variable in its own type, with what is missing masked or NaN."""
        table = {}
        for variable, name in zip(self.reader.variables, self.reader.copies, strict=True):
            values = self._typed(name) if name else self._computed(variable)
            table[variable.name] = values if self.kept is None else values[self.kept]
        return table

    def stored(self, name: str) -> Array:
        """A field of every stored row, as stored."""
        column, element = self.reader.fields[name]
        return self.table[column.name] if element is None else self.table[column.name][:, element]

    def numbers(self, name: str) -> Array:
        """A field of every stored row in float64, with NaN for what is missing."""
        place = self._place(name)
        values = self._floats[:, place].astype(float)
        if (missing := self._screening[0]) is not None:
            values[missing[:, place]] = np.nan
        return values

    def gap_kinds(self, origins: Sequence[Origin], rows: Array) -> Array:
        """The kind of gap in the first of `origins` that each row lacks; `NULL` if it has all."""
        reader, missing = self.reader, self._screening[0]
        fields = []
        for name, k in origins:
            elements = reader.elements[name]
            fields += elements if k is None else elements[k:][:1] or elements
        kinds = np.full(len(rows), NULL, np.int32)
        for j in [reader.position[field] for field in reversed(fields) if field in reader.position]:
            if missing is not None:
                lacking = missing[rows, j]
                kinds[lacking] = kinds_of_cells(self._floats[rows[lacking], j])
        return kinds

    def _place(self, name: str) -> int | list[int]:
        position = self.reader.position
        return (
            position[name]
            if name in position
            else [position[e] for e in self.reader.elements[name]]
        )

    def _typed(self, name: str) -> Array:
        values = self.stored(name)
        if self.reader.elements[name][0] not in self.reader.position:
            return values
        missing = self._screening[0]
        return values if missing is None else with_nulls(values, missing[:, self._place(name)])

    @lazy
    def _results(self) -> dict[str, Array]:
        return {}

    def _evaluate(self, formula: str) -> Array:
        if formula not in self._results:
            self._results[formula] = self.reader.expressions[formula].evaluate(self, self.n_stored)
        return self._results[formula]

    def _computed(self, variable: Variable) -> Array:
        values = self._evaluate(str(variable.formula))
        return values if variable.element is None else values[:, variable.element]

    @lazy
    def _matrix(self) -> Array:
        reader = self.reader
        if reader.plain:
            return self._floats[:, : len(reader.copies)]
        matrix = np.empty((self.n_stored, len(reader.copies)), order="F")
        for j, (variable, name) in enumerate(zip(reader.variables, reader.copies, strict=True)):
            # Labels keep their own type, since floats would merge long whole numbers.
            levels = reader.levels.get(variable.name)
            read = self.numbers if levels is None else self._typed
            values = read(name) if name else self._computed(variable)
            matrix[:, j] = values if levels is None else level_numbers(values, levels)
        return matrix

    @lazy
    def _gaps(self) -> Array | None:
        if not self.reader.plain:
            return np.asarray(np.isnan(self._matrix))
        missing = self._screening[0]
        return None if missing is None else missing[:, : len(self.reader.copies)]

    @lazy
    def _gap_cells(self) -> tuple[Array, Array]:
        return true_cells(self._gaps)

    @lazy
    def _tagged(self) -> Array:
        """Every gap is written anew, since a stored NaN may have any payload."""
        rows, columns = self._gap_cells
        if not len(rows):
            return self._matrix
        if self.reader.plain:
            matrix = self._matrix.copy(order="K")
            kinds = kinds_of_cells(matrix[rows, columns])
        else:
            matrix, kinds = self._matrix, np.empty(len(rows), np.int32)
            for j in np.unique(columns).tolist():
                kinds[columns == j] = self.gap_kinds(self._origins(j), rows[columns == j])
        matrix[rows, columns] = gaps_of(kinds)
        return matrix

    def _origins(self, position: int) -> list[Origin]:
        variable, copied = self.reader.variables[position], self.reader.copies[position]
        if copied:
            return [Origin(copied)]
        return self.reader.expressions[str(variable.formula)].origins(variable.element)

    @lazy
    def _floats(self) -> Array:
        return self._side_by_side(None)

    def _side_by_side(self, rows: Array | None) -> Array:
        """The numeric fields as one matrix: the stored block itself where it has that form."""
        stored = [(self.table[name], run) for name, run in self.reader.runs]
        parts = [each[:, None] if each.ndim == 1 else each[:, run] for each, run in stored]
        if len(parts) > 1 and (shared := shared_matrix([each for each, _ in stored])) is not None:
            parts = [shared]
        exact_in_single = all(p.itemsize <= (4 if p.dtype.kind == "f" else 2) for p in parts)
        dtype = np.float32 if exact_in_single else np.float64
        if len(parts) == 1 and not np.ma.isMaskedArray(parts[0]):
            whole = np.asarray(parts[0], dtype, order="K" if parts[0].flags.forc else "C")
            return whole if rows is None else take_rows(whole, rows)
        n_rows = self.n_stored if rows is None else len(rows)
        floats = np.empty((n_rows, len(self.reader.numeric)), dtype, order="F")
        start = 0
        for part in parts:
            into = floats[:, start : (start := start + part.shape[1])]
            if np.ma.isMaskedArray(part):
                part = np.ma.filled(part.astype(dtype), np.nan)
            if rows is not None and part.dtype == dtype and part.flags.f_contiguous:
                part.T.take(rows, axis=1, out=into.T, mode="clip")
            else:
                into[...] = part if rows is None else part[rows]
        return floats

    @lazy
    def _screening(self) -> tuple[Array | None, Findings | None]:
        """Which entries of the numeric fields are missing, and the findings if profiled."""
        floats, names, codes = self._floats, self.reader.numeric, self.reader.codes
        findings, guessed = None, []
        if self.profiled:
            findings = Findings.of(floats, names, codes)
            n_nonfinite, guessed = findings.extremes.n_nonfinite, list(findings.pairs())
        else:
            low, high, n_nonfinite = extremes(floats)
        coded: list[tuple[int, Sequence[float]]] = [(j, [code]) for j, code in guessed]
        if codes.by_field or codes.elsewhere or codes.spans:
            if findings:
                low, high = findings.extremes.low, findings.extremes.high
            known = map(codes.known, names, low.tolist(), high.tolist())
            coded += [(j, values) for j, values in enumerate(known) if values]
        if not (coded or n_nonfinite.any()):
            return None, findings
        missing = ~np.isfinite(floats) if n_nonfinite.any() else np.zeros_like(floats, bool)
        columns_of: dict[tuple[float, ...], list[int]] = {}
        for j, values in coded:
            columns_of.setdefault(tuple(values), []).append(j)
        for values, columns in columns_of.items():
            # Where rows are contiguous, a few columns cost as much to sweep as all of them.
            if floats.flags.c_contiguous and len(columns) > _FEW_COLUMNS:
                missing |= is_code(floats, values) & np.isin(range(len(names)), columns)
            else:
                for j in columns:
                    missing[:, j] |= is_code(floats[:, j], values)
        return missing, findings
