import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import daskdr
from daskdr.catalog.syntax import MAX_DEPTH, quote

nan = np.nan
TABLE = {
    "a": np.array([1.0, 2.0, 4.0, nan]),
    "b": np.array([3, -9999, 0, 5]),
    "g-r": np.array([0.5, 1.5, 2.5, np.inf], "f4"),
    "class": np.array(["GALAXY", "STAR", "", "GALAXY"]),
    "objid": np.array([2**60, 2**60 + 1, 2**60 + 2, 7]),
    "flux": np.arange(12.0).reshape(4, 3) + 1,
}


def value(text, table=TABLE):
    catalog = daskdr.open_catalog(table, derive={"it": text}, missing=-9999)
    return np.asarray(catalog["it"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a**2 + 2**-1 * 2**3**0", [0, -3, -15, nan]),
        ("a - b - 1", [-3, nan, 3, nan]),
        ("b - b", [0, nan, 0, 0]),
        ("b ** 0", [1, nan, 1, 1]),
        ("1 / `g-r` > 0", [1, 1, 1, nan]),
        ("1 / (a / b)", [3, nan, nan, nan]),
        ("b == -9999", [0, 1, 0, 0]),
        ("a != 2", [1, 0, 1, nan]),
        ("iscode(a - b, -9999)", [0, 1, 0, 0]),
        ("iscode(b, 99) + iscode(where(isnan(b), 0, b), -9999)", [0, 0, 0, 0]),
        ("isnull(a / b)", [0, 0, 1, 1]),
        ("not b < 1", [1, nan, 0, 1]),
        ("a > 1 & b >= 0", [0, nan, 1, nan]),
        ("a > 1 OR b > 4", [0, 1, 1, 1]),
        ("1 < a <= 2 < 3", [0, 1, 0, nan]),
        ("class == 'GALAXY'", [1, 0, nan, 1]),
        (f"objid == {2**60 + 1}", [0, 1, 0, 0]),
        ("where(isnan(b), 0, b)", [3, 0, 0, 5]),
        ("log10(clip(A, 1, 2) * 5)", [np.log10(5), 1, 1, nan]),
        ("FLUX[2] - flux[-3]", [2, 2, 2, 2]),
        ("(flux / median(flux))[0]", [1 / 2, 4 / 5, 7 / 8, 10 / 11]),
        ("sum(flux[1:]) * all(flux > 1)", [0, 11, 17, 23]),
        ("row_number % 2 + pi", np.pi + np.array([0, 1, 0, 1])),
    ],
)
def test_values(text, expected):
    assert_allclose(value(text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "text"),
        ("open(a)", "no function open"),
        ("a.real", "no meaning"),
        ("a = 1", "write =="),
        ("a +", "at the end"),
        ("(a", r"expected '\)'"),
        ("", "expected a column"),
        ("class + 1", "'class' is text"),
        ("class == 1", "text with a number"),
        ("median(a)", "vector column"),
        ("flux[3]", "elements 0 to 2"),
        ("a[0]", "only a vector"),
        ("clip(a)", "does not take 1"),
        ("objd", "Did you mean 'objid'"),
        ("(" * (MAX_DEPTH + 1) + "a" + ")" * (MAX_DEPTH + 1), "nested"),
    ],
)
def test_mistakes_are_named_when_the_catalog_opens(text, message):
    with pytest.raises(daskdr.InputError, match=message):
        daskdr.open_catalog(TABLE, derive={"it": text})


def test_a_sum_of_thousands_of_terms_is_not_deep():
    assert_array_equal(value(" + ".join(["2*a"] * 5000)), TABLE["a"] * 10_000)


def test_a_derived_column_may_use_and_hide_earlier_ones():
    catalog = daskdr.open_catalog(TABLE, derive={"a": "a + 1", "c": "2 * a"}, where="c > 4")
    assert_array_equal(np.asarray(catalog[["a", "c"]]), [[3, 6], [5, 10]])


arithmetic = st.recursive(
    st.sampled_from(["u", "v", "2.5", "3.0"]),
    lambda part: (
        st.builds("{} {} {}".format, part, st.sampled_from("+-*"), part)
        | st.builds("{}({})".format, st.sampled_from(["", "-", "abs", "sin"]), part)
        | st.builds("({}) ** 2 / 7".format, part)
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arithmetic)
def test_arithmetic_binds_as_in_python(text):
    table = {"u": np.array([0.3, -1.2]), "v": np.array([1.7, 0.4])}
    assert_allclose(value(text, table), eval(text, {"sin": np.sin, **table}) + np.zeros(2))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"ab1 .()[]:,`'<=&~*-", "flux", "class", "max"])).map("".join))
def test_any_text_gives_a_column_or_a_clear_error(text):
    try:
        catalog = daskdr.open_catalog(TABLE, derive={"it": text})
    except daskdr.InputError:
        return
    assert len(catalog["it"].blocks(catalog.bounds()).load(0).columns()["it"]) == 4


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text(min_size=1))
def test_any_name_can_be_quoted(name):
    assert_array_equal(value(f"{quote(name)} + 1", {name: np.array([1.0, 2.0])}), [2, 3])


def test_a_chain_of_derived_columns_grows_by_its_length():
    chain, expected = {"q0": "a", "q1": "a + 1"}, [TABLE["a"], TABLE["a"] + 1]
    for k in range(2, 120):
        chain[f"q{k}"] = f"0.5*(q{k - 1} + 2/q{k - 1}) + q{k - 2}/4"
        expected.append(0.5 * (expected[-1] + 2 / expected[-1]) + expected[-2] / 4)
    catalog = daskdr.open_catalog(TABLE, derive=chain, missing=-9999)["q119"]
    assert len(catalog.variables[0].formula) < 200 * len(chain)
    assert_allclose(catalog, expected[-1])
    filtered = daskdr.open_catalog(daskdr.open_catalog(catalog, where="q118 > 0"), where="q99 > 0")
    assert_allclose(filtered, expected[-1][:3])
    (rebound,) = daskdr.open_catalog(TABLE).schema.rebind(catalog.variables)
    assert_allclose(catalog.of([rebound]), expected[-1])
