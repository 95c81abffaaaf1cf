"""What a column is for, as far as its name and a sample of its values tell."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from daskdr.core.arrays import Array

# Many words end in "id", so that counts as an identifier only after the name of a thing.
_THINGS = (
    "obj|object|source|src|gal|galaxy|halo|star|target|fiber|fibre|plate|tile|brick|field|spec"
    "|group|cluster|parent|host|desc|tree|root|cat|match|run|exp|visit|obs|rec|row|ref|coadd|nsa"
)
_IDENTIFIER = re.compile(
    rf"(^|_)(u?[opu]?ids?|healpix|hpx|htm)\d*(_|$)|({_THINGS})ids?\d*(_|$)"
    r"|^(run|rerun|camcol|field|plate|tile|unnamed_0(_\d+)?|(index_)?level_0)$"
)
_KEY = re.compile(r"(^|_)(cntr|counter|key|recno)(_|\d|$)")
_NUMBERING = re.compile(r"((^|_)(idx|index|number|num|no|seq|row)|id)(_?\d+)?$")
_SIDE = r"(\d|lo|hi|low|up|high|plus|minus|min|max)?"
_CLEAR_ERROR = re.compile(
    rf"((^|_)(error|ivar|uncertainty)|(^|_|[a-z][a-z])err){_SIDE}(_|$)"
    r"|^err([abxy]|xy|[xy]2|c..|theta)(win)?_"
)
_ERROR_MARK = re.compile(
    rf"^e_|(error|err|unc){_SIDE}$|error|err|ivar|uncertainty|unc|^sigma_|_sigma$|sig|_std$|_var$"
)
# Colour excesses and surface densities only look like the errors of other columns.
_MEASUREMENT = re.compile(r"E\(|E_B.?V|Sigma")
_LARGEST_COUNT = 1e12
_LEAST_LONG_LABEL = 1e5
_FEW_ROWS = 20
_MOST_BASIS_COLUMNS = 500
_LEAST_RESIDUAL = 1e-6


def is_identifier(name: str, dtype: np.dtype[Any], values: Array, row_numbers: Array) -> bool:
    """Whether a column labels rows, plates or the like, judged by the `values` of some rows."""
    present = ~np.isnan(values)
    values, numbers, words = values[present], row_numbers[present], _words(name)
    if dtype.kind == "b" or not len(values) or (values != np.rint(values)).any():
        return False
    n_distinct, largest = len(np.unique(values)), np.abs(values).max()
    if _IDENTIFIER.search(words) and (n_distinct > 2 or values.max() > 1):
        return True
    if _KEY.search(words) and n_distinct > min(_FEW_ROWS, len(values) / 2):
        return True
    if dtype.kind != "f" and largest >= _LARGEST_COUNT:
        return True
    if _NUMBERING.search(words) and n_distinct > 0.9 * len(values):
        return not words.endswith("id") or np.abs(values).min() >= _LEAST_LONG_LABEL
    # Measurements that filled their range so densely would repeat some value.
    is_dense = np.ptp(values) <= 2 * np.ptp(numbers)
    is_stepped = len(np.unique(np.diff(values) / np.diff(numbers.astype(float)))) == 1
    return n_distinct == len(values) >= _FEW_ROWS and bool(
        is_dense or (is_stepped and dtype.kind != "f")
    )


def error_columns(names: Iterable[str], signed: Container[str] = ()) -> dict[str, str | None]:
    """The columns that hold uncertainties, each with the column that it belongs to, if found.

    Those in `signed` have values of both signs, so only a name that leaves no doubt counts.
    """
    words = {name: _words(name) for name in names}
    by_letters = {text.replace("_", ""): name for name, text in words.items()}
    errors = {}
    for name, text in words.items():
        if _MEASUREMENT.match(name) and not _CLEAR_ERROR.search(text):
            continue
        rests = (text[: m.start()] + text[m.end() :] for m in _ERROR_MARK.finditer(text))
        # A velocity's dispersion is a measurement in its own right.
        rests = (r for r in rests if not ("sig" in text and re.match(r"v(el\w*)?$", r)))
        owner = next(filter(None, (by_letters.get(r.replace("_", "")) for r in rests if r)), None)
        if (owner and name not in signed) or _CLEAR_ERROR.search(text):
            errors[name] = owner
    return errors


def linear_combinations(x: Array, dtypes: Sequence[np.dtype[Any]]) -> dict[int, list[int]]:
    """The columns that earlier ones determine up to rounding, each with those earlier ones.

    `x` has no gaps. Columns are tested for as long as the rows outnumber the independent ones.
    """
    most = min(len(x) - _FEW_ROWS // 2, _MOST_BASIS_COLUMNS, x.shape[1])
    if most < 1:
        return {}
    centred = x - x.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    varied = np.flatnonzero(np.ptp(x, axis=0) > 0)
    steps = np.array([np.finfo(t).eps if t.kind == "f" else 0 for t in dtypes], float)
    rounding = steps * np.linalg.norm(x, axis=0) / np.where(lengths > 0, lengths, 1)
    # The rows of `basis` are orthonormal, and `recipes` makes them from the independent columns.
    basis, recipes = np.zeros((most, len(x))), np.zeros((most, most))
    independent: list[int] = []
    found = {}
    for j in varied.tolist():
        k = len(independent)
        residual, weights = centred[:, j] / lengths[j], np.zeros(k)
        for _ in range(2):  # A second sweep removes the rounding of the first.
            shares = basis[:k] @ residual
            residual, weights = residual - shares @ basis[:k], weights + shares @ recipes[:k, :k]
        left = np.linalg.norm(residual)
        noise = _LEAST_RESIDUAL + rounding[j] + np.linalg.norm(weights * rounding[independent])
        if left <= min(noise, 0.01):
            found[j] = [independent[i] for i in np.flatnonzero(abs(weights) > 10 * left + 1e-9)]
        elif k < most:
            basis[k], recipes[k, :k], recipes[k, k] = residual / left, -weights / left, 1 / left
            independent.append(j)
    return found


def _words(name: str) -> str:
    """A name in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).lower().strip("_")
