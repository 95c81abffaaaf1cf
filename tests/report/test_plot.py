import inspect
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import daskdr
from daskdr.report import plot
from daskdr.report.typesetting import latex_pieces, typeset
from daskdr.report.wording import with_error
from tests.cli.galaxies import galaxies

pytestmark = pytest.mark.filterwarnings("ignore::daskdr.DaskdrWarning")

FOR_SEARCH = {"error_by_columns", "error_by_components", "importances"}
FOR_EQUATION = {"equation", "error_by_constants"}


def new_axes():
    return Figure().add_subplot()


@pytest.mark.parametrize("name", sorted({*plot.__all__} - {"sample", "calibration"}))
def test_each_figure_draws_on_the_axes_it_is_given(analyses, name):
    figure, ax, table = getattr(daskdr.plot, name), new_axes(), galaxies(200, seed=5)
    data = (table, table.rate) if "X" in inspect.signature(figure).parameters else ()
    model = analyses["search" if name in FOR_SEARCH else "pipeline"].model
    if name in FOR_EQUATION:
        model = analyses["search"].equation_search
    assert figure(model, *data, ax=ax) is ax
    assert ax.has_data()
    assert name == "pairs" or ax.get_xlabel()


def test_few_rows_are_dots_at_the_models_values(analyses):
    model, table = analyses["pipeline"].model, galaxies(200, seed=5).drop([3, 4])
    ax = plot.predicted_against_true(model, table, table.rate, ax=new_axes())
    drawn = ax.lines[0].get_xydata()
    expected = np.column_stack([table.rate, model.predict(table)])
    np.testing.assert_allclose(drawn[drawn[:, 0].argsort()], expected[expected[:, 0].argsort()])


def test_many_rows_are_binned(analyses):
    table = galaxies(30_000)
    ax = plot.link(analyses["pipeline"].model, table, table.rate, ax=new_axes())
    assert len(ax.images) == 1
    assert max(len(line.get_xdata()) for line in ax.lines) < 200


def test_the_link_needs_no_rows_and_no_axes(analyses):
    import matplotlib.pyplot as plt

    ax = plot.link(analyses["pipeline"].model)
    index, curve = ax.lines[0].get_data()
    plt.close(ax.figure)
    np.testing.assert_allclose(abs(curve - 3), abs(np.tanh(2**0.5 * index)), atol=0.1)
    assert analyses["search"].model.n_components_ > 1
    assert plot.link(analyses["search"].model, ax=new_axes()).images


def test_parts_can_be_drawn_alone(analyses):
    model = analyses["pipeline"].model
    bars = plot.eigenvalues(model.full_reducer_, ax=new_axes()).patches
    assert [bar.get_height() for bar in bars] == list(model.full_reducer_.eigenvalues_)
    bars = plot.selection_counts(model.selector_, ax=new_axes()).patches
    assert [bar.get_width() for bar in bars] == sorted(model.selector_.counts_, reverse=True)
    assert plot.cross_validation(model.smoother_, ax=new_axes()).get_xscale() == "log"


def test_a_figure_that_does_not_apply_says_why(analyses):
    pipeline, classes = analyses["pipeline"], analyses["classes"]
    with pytest.raises(ValueError, match="IndexRegressionCV"):
        plot.error_by_columns(pipeline.model, ax=new_axes())
    with pytest.raises(ValueError, match="calibration"):
        plot.residuals(classes.model, classes.scored, ax=new_axes())
    with pytest.raises(ValueError, match="coverage"):
        plot.calibration(pipeline.model, pipeline.scored, ax=new_axes())
    with pytest.raises(ValueError, match="index model"):
        plot.link(pipeline.model.reducer_, ax=new_axes())
    with pytest.raises(ValueError, match="Analysis's `model`"):
        plot.link(pipeline, ax=new_axes())
    with pytest.raises(ValueError, match="X and y"):
        plot.pairs(pipeline.model, galaxies(), ax=new_axes())


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.43412, 0.078, "0.434 ± 0.078"),
        (-12.345, 1.26, "−12.3 ± 1.3"),
        (0.5, 1e-9, "0.5000 ± 1e-09"),
        (2.5e-12, 3e-13, "2.500e-12 ± 3e-13"),
        (1728.3, 263, "1730 ± 260"),
        (60000.123, 0.012, "60000.123 ± 0.012"),
        (0.7086, 1e-17, "0.7086"),
        (-1.23456, None, "−1.235"),
    ],
)
def test_a_value_is_rounded_to_its_error(value, error, text):
    assert with_error(value, error) == text


def test_limits_are_arrows_and_not_dots(analyses):
    model, table = analyses["pipeline"].model, galaxies(200, seed=5).drop([3, 4])
    faint = table.rate < 2.5
    rows = plot.sample(model, table, table.rate.clip(2.5), upper_limit=faint)
    ways = {"link": (0, -1), "predicted_against_true": (-1, 0), "residuals": (0, 1)}
    for name, way in ways.items():
        arrows, dots = getattr(plot, name)(model, rows, ax=new_axes()).lines[:2]
        assert (len(arrows.get_xdata()), len(dots.get_xdata())) == (faint.sum(), (~faint).sum())
        assert tuple(arrows.get_marker().vertices[1]) == way


def test_scores_are_drawn_in_the_bins_of_a_column(analyses):
    model, table = analyses["pipeline"].model, galaxies(200, seed=5).drop([3, 4])
    ax = plot.scores_in_bins(model, table, table.rate, by="mass", edges=[10], ax=new_axes())
    squares = ((model.predict(table) - table.rate) ** 2).groupby(table.mass >= 10).mean()
    np.testing.assert_allclose(list(ax.containers[0][0].get_ydata()), np.sqrt(squares))
    with pytest.raises(ValueError, match="by must be one of"):
        plot.scores_in_bins(model, table, table.rate, by="colour", ax=new_axes())


def test_importances_name_the_columns_in_order(analyses):
    model = analyses["search"].model
    ax, table = plot.importances(model, ax=new_axes()), model.importances_
    rises = dict(zip(table["name"], table["importance"], strict=True))
    widths = [bar.get_width() for bar in ax.patches]
    assert widths == [rises[label.get_text()] for label in ax.get_yticklabels()]
    assert widths == sorted(widths, reverse=True)


def test_importances_name_every_column_of_a_long_set():
    random = np.random.default_rng(0)
    common, names = random.normal(size=300), [f"mag_{band}_lsst" for band in "griz"]
    table = pd.DataFrame({name: common + 0.05 * random.normal(size=300) for name in names})
    model = daskdr.IndexRegressionCV().fit(table, common + 0.3 * random.normal(size=300))
    ax = plot.importances(model, ax=new_axes())
    assert ax.get_yticklabels()[0].get_text() == "Set 1"
    assert all(name in ax.get_xlabel().partition("Set 1: ")[2] for name in names)


def test_an_equation_of_one_column_is_a_curve_through_the_rows():
    x = np.random.default_rng(0).uniform(1, 3, (200, 1))
    y = 2 * x[:, 0] + np.random.default_rng(1).normal(0, 0.1, 200)
    model = daskdr.EquationRegression(form="plane", log_target=False).fit(x, y)
    dots, curve, above, _ = plot.equation(model, x, y, ax=new_axes()).lines
    np.testing.assert_allclose(np.sort(dots.get_xdata()), np.sort(x[:, 0]))
    np.testing.assert_allclose(curve.get_ydata(), model.predict(curve.get_xdata()[:, None]))
    np.testing.assert_allclose(above.get_ydata() - curve.get_ydata(), model.equation_.scatter)


def test_a_spectrum_is_drawn_against_its_wavelengths():
    waves, flux = np.linspace(4000, 7000, 40), np.random.default_rng(0).normal(size=(300, 40))
    spectra = xr.Dataset(
        {"flux": (("star", "wave"), flux)}, {"wave": ("wave", waves, {"units": "nm"})}
    )
    ax = plot.coefficients(daskdr.IndexRegression().fit(spectra, flux[:, 7]), ax=new_axes())
    places, values = ax.lines[0].get_data()
    assert (ax.get_xlabel(), places[abs(values).argmax()]) == ("wave [nm]", waves[7])


@pytest.mark.parametrize("n_indices", [2, 6])
def test_the_names_of_many_columns_do_not_overlap(n_indices):
    import matplotlib.pyplot as plt

    x = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 22))).add_suffix("_long_name")
    smoother = daskdr.KernelRegression(bandwidth=1.0)
    model = daskdr.IndexRegression(reducer=daskdr.SIR(n_components=n_indices), smoother=smoother)
    ax = plot.coefficients(model.fit(x, x.sum(axis=1)))
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    plt.close(ax.figure)
    assert len(boxes) == 22
    assert not any(upper.overlaps(lower) for upper, lower in pairwise(boxes))


def test_an_equation_is_cut_only_between_its_terms():
    latex = r"y = -2\,\left(a - 1\right) + \frac{b + 1}{c} - 3 \times 10^{-5}"
    terms = ["y ", r"= -2\,\left(a - 1\right) ", r"+ \frac{b + 1}{c} ", r"- 3 \times 10^{-5}"]
    assert latex_pieces(latex) == terms
    assert len(typeset(latex)) == 4
