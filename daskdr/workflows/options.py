"""Everything that decides the result of a fit, and the command that repeats it."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from daskdr.catalog.containers import is_instance
from daskdr.catalog.syntax import split_list
from daskdr.errors import InputError, flag, option, typed
from daskdr.estimators.options import number, whole_number
from daskdr.workflows.choosing import require_text

_TEST_FRACTION = 0.2
_LISTS = ("features", "exclude", "always", "categorical", "sample_dims")
_OF_TARGET = ("upper_limit", "lower_limit", "target_error")
_NAMING = ("target", *_LISTS[:-1], *_OF_TARGET, "by", "weights", "groups", "test_where", "method")


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The options of `analyze`. Each is also an option of ``daskdr fit``.

    Parameters
    ----------
    target : str or list of str
        The column or expression to predict, or several.
    features, exclude : list of str, optional
        Column names, patterns such as ``mag_*``, ranges such as ``u..z``, or expressions. By
        default the features are the columns that look like measurements or categories.
    always : list of str, optional
        Columns that must stay in the model.
    categorical : list of str, optional
        Numeric columns whose values are labels. Text and declared categoricals always are.
    by : str, optional
        A column for each of whose values the equation has constants of its own.
    gaps : {"fit", "drop"}, optional
        Whether the search uses the rows that lack a predictor, as it does by default.
    upper_limit, lower_limit : str, optional
        An expression that is true where the real value lies below (above) the recorded target.
    target_error : str, optional
        The column or expression that gives the target's standard errors.
    where : str, optional
        As in `open_catalog`.
    derive : dict, optional
        As in `open_catalog`.
    missing : float, list or dict, optional
        As in `open_catalog`.
    table : str or int, optional
        As in `open_catalog`.
    sample_dims : list of str, optional
        As in `open_catalog`.
    classify : bool, optional
        Whether the target holds classes. By default it does if it is text, or only 0 and 1.
    method : str, optional
        ``"auto"`` for a plane, an equation and the validated search for an index model;
        ``"equation"`` or ``"plane"`` for that alone; ``"sir"`` for the pipeline of a reducer and a
        kernel link, or the name of another reducer. It is "auto" unless `by`, or an option of the
        pipeline, is given.
    components : int or "auto", optional
        The number of indices. The search takes it as the most to try.
    slices : int or list of int, optional
        The number of slices, or a list of numbers to pool.
    errors : dict, optional
        For each noisy feature, the column that holds its standard errors.
    set : dict, optional
        Further parameters of the search, the equation or the reducer, by name.
    select : {"css", "lasso", "none"}, optional
        How the pipeline chooses its columns: by CSS unless this is given.
    subset_size, submodels : int, optional
        The ``subset_size`` and ``n_submodels`` of `CSS`.
    keep_fraction : float, optional
        As in `CSS`.
    kernel : str, optional
        As in `KernelRegression`.
    degree : int, optional
        As in `KernelRegression`.
    bandwidth : str, float or list of float, optional
        As in `KernelRegression`.
    weights, groups : str, optional
        A column or expression that gives each row's weight, or its group. The rows of a group are
        held out together.
    test_fraction : float, optional
        The share of rows to hold out: a fifth, unless `test_where` is given.
    test_where : str, optional
        An expression that is true for the rows to hold out.
    seed : int, default 0
        Decides the split, the submodels and the folds.
    format, delimiter : str, optional
        As in `open_catalog`.
    header : int, "none" or list of str, optional
        As in `open_catalog`.

    Examples
    --------
    >>> import daskdr
    >>> daskdr.FitOptions(target="z", test_fraction=0.1).held_out_share
    0.1
    """

    target: str | Sequence[str]
    features: Sequence[str] | None = None
    exclude: Sequence[str] | None = None
    always: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    by: str | None = None
    gaps: str | None = None
    upper_limit: str | None = None
    lower_limit: str | None = None
    target_error: str | None = None
    where: str | None = None
    derive: Mapping[str, str] | None = None
    missing: Any = None
    table: str | int | None = None
    sample_dims: Sequence[str] | None = None
    classify: bool | None = None
    method: str | None = None
    components: int | str | None = None
    slices: int | Sequence[int] | None = None
    errors: Mapping[str, str] | None = None
    set: Mapping[str, Any] | None = None
    select: str | None = None
    subset_size: int | None = None
    submodels: int | None = None
    keep_fraction: float | None = None
    kernel: str | None = None
    degree: int | None = None
    bandwidth: float | Sequence[float] | str | None = None
    weights: str | None = None
    groups: str | None = None
    test_fraction: float | None = None
    test_where: str | None = None
    seed: int = 0
    format: str | None = None
    delimiter: str | None = None
    header: int | str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in _NAMING:
            if (value := getattr(self, name)) is not None:
                is_list = name in ("target", *_LISTS) and isinstance(value, list | tuple)
                for item in value if is_list else [value]:
                    require_text(option(name), item)
        if not isinstance(self.set, Mapping | None):
            raise InputError(f"set must map parameters to their values, not {self.set!r}.")
        if not self.target:
            raise InputError(f"{option('target')} is empty: name the column to predict.")
        if self.test_where is not None and self.test_fraction is not None:
            raise InputError(
                f"Give only one of {option('test_fraction')} and {option('test_where')}."
            )
        if number(option("test_fraction"), self.held_out_share, 0, 1) == 1:
            raise InputError(
                f"{option('test_fraction', 1)} leaves no rows to fit: give a smaller share."
            )
        if self.select not in (None, "css", "lasso", "none"):
            raise InputError(f"{option('select')} must be css, lasso or none, not {self.select!r}.")
        if self.gaps not in (None, "fit", "drop"):
            raise InputError(f"{option('gaps')} must be fit or drop, not {self.gaps!r}.")
        if len(self.targets) > 1 and (of_one := self.given(*_OF_TARGET)):
            raise InputError(f"{of_one[0]} describes one target, so fit each target on its own.")
        if len(set(self.targets)) < len(self.targets):
            raise InputError(f"{option('target')} names a column twice.")
        whole_number(option("seed"), self.seed, 0)

    @classmethod
    def of(cls, **given: Any) -> FitOptions:
        """From keywords, in which a list may be an array, or one text with commas.

        Parameters
        ----------
        **given : dict
            The options. An unknown name is refused, with the nearest known one.

        Returns
        -------
        FitOptions
            The checked options.
        """
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            (nearest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise InputError(f"There is no option {name!r}. Did you mean {nearest!r}?")
        return cls(**{name: _plain(name, value) for name, value in given.items()})

    @property
    def targets(self) -> Sequence[str]:
        """The responses."""
        return [self.target] if isinstance(self.target, str) else self.target

    @property
    def held_out_share(self) -> float:
        """The share of rows that the row key holds out."""
        if self.test_fraction is None:
            return _TEST_FRACTION if self.test_where is None else 0.0
        return self.test_fraction

    def given(self, *names: str) -> list[str]:
        """Those of the named options that were given, as the caller spells them.

        Parameters
        ----------
        *names : str
            The keywords of some options.

        Returns
        -------
        list of str
            Keywords in Python, and flags on the command line.
        """
        return [option(name) for name in names if getattr(self, name) is not None]

    def command(self, catalog: Sequence[str], output: str) -> str:
        """The shell command that makes this fit.

        Parameters
        ----------
        catalog : list of str
            The paths or URLs of the catalog.
        output : str
            The folder to write.

        Returns
        -------
        str
            The command, with an option on each line.
        """
        lines = [shlex.join(["daskdr", "fit", *catalog])]
        for field in fields(self):
            if (value := getattr(self, field.name)) != field.default:
                lines += [shlex.join(words) for words in _arguments(field.name, value)]
        return " \\\n  ".join([*lines, shlex.join([flag("output"), output])])


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) or is_instance(value, "pandas", "Index"):
        value = value.tolist()
    return split_list(value) if name in _LISTS and isinstance(value, str) else value


def _arguments(name: str, value: Any) -> Iterator[list[str]]:
    if name == "classify":
        yield [flag("classify" if value else "regress")]
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield [flag(name), typed(item) if key is None else f"{key}={typed(item)}"]
    elif name not in _LISTS or value:
        yield [flag(name), typed(value)]
