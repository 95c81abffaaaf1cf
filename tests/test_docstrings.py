"""The docstrings of the public API are complete, agree with the signatures, and run."""

import ast
import doctest
import inspect
import re
from functools import cached_property

import pytest
from matplotlib import pyplot
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import daskdr
from daskdr.catalog.catalog import SourceView
from daskdr.passes.summary import MomentTables

# numpydoc's codes for what we leave optional or lay out otherwise. Examples and parameters
# are checked below, where classes and methods can be told apart.
OPTIONAL = {
    "ES01",  # An extended summary.
    "SA01",  # See Also.
    "EX01",  # Examples.
    "GL01",  # The summary on a line below the quotes.
    "PR06",  # Python's names for types, which it also finds within words such as "string".
}

INTERNAL_BASES = (SourceView, MomentTables)
NAMES = {name: getattr(daskdr, name) for name in daskdr.__all__ if name != "plot"}
NAMES |= {f"plot.{name}": getattr(daskdr.plot, name) for name in daskdr.plot.__all__}


def _members():
    """Each public method and property that we define, once, by the first class that has it."""
    found = {}
    for name, public in NAMES.items():
        if not inspect.isclass(public):
            continue
        for member in dir(public):
            value = inspect.getattr_static(public, member)
            owner = next((c for c in public.__mro__ if member in vars(c)), object)
            kinds = (property, cached_property, classmethod, staticmethod)
            is_code = inspect.isfunction(value) or isinstance(value, kinds)
            is_ours = owner.__module__.startswith("daskdr") and owner not in INTERNAL_BASES
            if is_code and is_ours and not member.startswith("_"):
                found.setdefault((owner, member), (f"{name}.{member}", getattr(public, member)))
    return dict(found.values())


MEMBERS = _members()
EVERYTHING = NAMES | MEMBERS


def _sections(name):
    return NumpyDocString(inspect.getdoc(EVERYTHING[name]) or "")


def _is_called_by_users(name):
    """Errors are raised, and results returned, by daskdr: their constructors are not public."""
    public = EVERYTHING[name]
    if inspect.isclass(public):
        sections = _sections(name)
        is_result = sections["Attributes"] and not sections["Parameters"]
        return not issubclass(public, Exception) and (hasattr(public, "fit") or not is_result)
    return callable(public)


def _parameters(name):
    """The documented parameters, as a mapping from each name to its type and default."""
    entries = _sections(name)["Parameters"] + _sections(name)["Other Parameters"]
    return {each.strip("*\\ "): entry.type for entry in entries for each in entry.name.split(",")}


@pytest.mark.parametrize("name", EVERYTHING)
def test_the_docstring_is_valid_numpydoc(name):
    ignored = OPTIONAL if _is_called_by_users(name) else OPTIONAL | {"PR01", "RT01"}
    errors = validate(f"daskdr.{name}")["errors"]
    assert [f"{code}: {text}" for code, text in errors if code not in ignored] == []


@pytest.mark.parametrize("name", [name for name in EVERYTHING if _is_called_by_users(name)])
def test_the_stated_defaults_are_those_of_the_signature(name):
    documented = _parameters(name)
    stated, actual = {}, {}
    for parameter in inspect.signature(EVERYTHING[name]).parameters.values():
        if parameter.default is not parameter.empty:
            actual[parameter.name] = parameter.default
        if match := re.search(r", (?:optional|default (.+))$", documented.get(parameter.name, "")):
            stated[parameter.name] = ast.literal_eval(match[1] or "None")
    assert stated == actual


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(NAMES[name], "fit")])
def test_estimators_list_their_attributes(name):
    assert _sections(name)["Attributes"]


@pytest.mark.parametrize("name", [*NAMES, *(n for n in MEMBERS if _sections(n)["Examples"])])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(_sections(name)["Examples"])
    example = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    assert example.examples, "every public class and function needs an example"
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    results = runner.run(example, out=report.append)
    pyplot.close("all")
    assert not results.failed, "".join(report)


def test_a_catalog_offers_only_its_public_members():
    catalog = daskdr.open_catalog({"a": [1.0, 2.0]})
    assert [name for name in dir(catalog) if name[0] != "_"] == ["columns", "to_dask", "to_xarray"]
