"""A fitted model's function, applied to the rows of another catalog."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskdr.catalog.catalog import Catalog, as_catalog
from daskdr.catalog.containers import is_instance
from daskdr.catalog.missing import Codes
from daskdr.catalog.reader import Values
from daskdr.catalog.schema import Variable
from daskdr.catalog.units import UnitConversion, in_fitted_units, in_stored_units
from daskdr.core.arrays import Array
from daskdr.errors import InputError, option
from daskdr.passes.opening import as_features, require_numbers
from daskdr.passes.rows import Inputs


@dataclass(frozen=True)
class RowFunction:
    """A function of complete rows, extended to give `fill` for the others."""

    function: Callable[..., Array]
    fill: object = np.nan
    takes_gaps: bool = False
    """Whether `function` is given every row instead, with NaN for each gap."""
    accepts: Callable[[Array], Array] | None = None
    """Which incomplete rows `function` is given too, from their values with tagged gaps."""

    def __call__(self, values: Values, *beside: Array) -> Array:
        """Any arrays `beside` the features are cut to the same rows, and passed after them."""
        holed = values.incomplete()[0]
        if holed is None:
            return self.function(values.matrix(), *beside)
        if self.takes_gaps:
            return self.function(with_gaps(values), *beside)
        if self.accepts:
            holed, rows = holed.copy(), np.flatnonzero(holed)
            holed[rows] = ~self.accepts(values.matrix(rows))
        complete = np.flatnonzero(~holed)
        found = self.function(values.matrix(complete), *(each[complete] for each in beside))
        dtype = np.result_type(found.dtype, np.asarray(self.fill).dtype)
        result = np.full((len(holed), *found.shape[1:]), self.fill, dtype)
        result[complete] = found
        return result

    def with_target(self, roles: dict[str, Values]) -> Array:
        """The function of a block's features and its target, in which a gap is NaN."""
        return self(roles["X"], with_gaps(roles["y"]).astype(float))


def with_gaps(values: Values) -> Array:
    """A block's matrix, with a NaN in each gap."""
    gaps = None if values.reader.tags_gaps else values.gaps()
    return values.matrix() if gaps is None else np.where(gaps, np.nan, values.matrix())


def match_features(
    X: Any, inputs: Inputs, used: Sequence[int] | Array, model: str = "the model"
) -> Catalog:
    """The `used` features of a fit in other data: by name, or else by position."""
    dims = inputs.sample_dims
    if not (is_instance(X, "xarray", "DataArray", "Dataset") and {*(dims or ())} <= {*X.dims}):
        dims = None
    catalog = X if isinstance(X, Catalog) else as_features(X, dims)
    wanted = [inputs.features[j] for j in used]
    by_name = catalog.source.named and (inputs.named or all(v.name in catalog for v in wanted))
    if by_name:
        found = catalog.schema.rebind(wanted)
    elif len(given := catalog.scalars().variables) == len(inputs.features):
        found = [given[j] for j in used]
    else:
        raise InputError(
            f"X has {len(given)} features, but {model} is expecting {len(inputs.features)} "
            "features as input."
        )
    pairs = zip(wanted, found, strict=True)
    levels = {new.name: inputs.levels[old.name] for old, new in pairs if old.name in inputs.levels}
    matched = replace(catalog.of(found), levels=levels, tags_gaps=inputs.fits_gaps)
    require_numbers(matched, "a predictor")
    matched = _as_fitted(matched, wanted, inputs.codes, inputs.units or {})
    if catalog.where is None:
        return matched
    # The filter's own columns may hold codes that the model never met.
    of_filter = catalog.counted(matched.bounds())[0]
    return replace(matched, codes=matched.codes.joined(of_filter, {}))


def match_target(y: Any, inputs: Inputs) -> Any:
    """True values, under the codes and in the unit of a fit's first target. Bare arrays pass."""
    if getattr(y, "unit", None) is not None:
        y = as_catalog(y, "y")
    if not (isinstance(y, Catalog) and len(y.variables) == 1):
        return y
    return _as_fitted(y, inputs.targets[:1], inputs.target_codes, inputs.units or {})


def match_target_error(errors: Catalog, inputs: Inputs) -> Catalog:
    """A column of the target's errors, in the target's fitted unit if a factor converts them."""
    (variable,), wanted = errors.variables, inputs.targets[0].unit
    if not (variable.unit and wanted and (field := errors.schema.field_of(variable))):
        return errors
    try:
        conversion = UnitConversion.between(variable.unit, wanted)
    except ValueError:
        raise InputError(
            f"The errors {field!r} are in {variable.unit}, but the target is in {wanted}. "
            f"Convert them with {option('derive')}."
        ) from None
    # A change of logarithmic unit shifts the values, and leaves their errors as they are.
    if conversion.given_dex or conversion.wanted_dex or conversion.scale == 1:
        return errors
    return errors.of([replace(variable, formula=conversion.applied(field), element=None)])


def _as_fitted(
    catalog: Catalog, originals: Sequence[Variable], codes: Codes, units: Mapping[str, str]
) -> Catalog:
    """The counterparts of `originals`, in their units and with the codes that a fit found."""
    schema = catalog.schema
    pairs = [
        *schema.uncomputed().items(),
        *zip((v.name for v in originals), catalog.variables, strict=True),
    ]
    renamed = {name: field for name, v in pairs if (field := schema.field_of(v)) and field != name}
    for original in originals:
        if original.formula and original.name in renamed:
            renamed[original.formula.strip("`")] = renamed[original.name]
    variables = []
    conversions: dict[str, UnitConversion] = {}
    for original, found in zip(originals, catalog.variables, strict=True):
        variable, applied = in_fitted_units(schema, found, original, units)
        variables.append(variable)
        conversions |= applied
    fitted = in_stored_units(Codes().joined(codes, renamed), conversions)
    return replace(catalog.of(variables), codes=catalog.codes.joined(fitted, {}))


def most_probable(predict_proba: Callable[[Array], Array], classes: Array, x: Array) -> Array:
    """The class that `predict_proba` favours for each row."""
    return np.asarray(classes[predict_proba(x).argmax(axis=1)])


def in_double(function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of rows in float64."""
    return function(x.astype(float, copy=False))
