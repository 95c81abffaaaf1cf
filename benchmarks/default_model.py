"""The default model against tuned LightGBM, and on simulations whose truth is known.

Run ``python -m benchmarks.default_model``, or name the parts to run: surveys, growth, rows,
noise, sizes. It needs the `benchmarks` extra. Times are CPU times.
"""

import sys
import warnings

import lightgbm
import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import kstest, norm
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import daskdr
from benchmarks.harness import peak_bytes, timed
from benchmarks.simulated import WEAK_LAWS
from benchmarks.surveys import SURVEYS, UNTUNED_SURVEYS, resolve_gas

DENSITY_ENDS = {"dc2_z": 3, "zcosmos_z": 2}


def rms(values):
    """The root mean square."""
    return float(np.sqrt(np.mean(np.square(values))))


def tuned_lightgbm(x, y):
    """The better of 15 and 127 leaves, stopped early on an eighth of the rows and refitted."""
    options = {"learning_rate": 0.04, "colsample_bytree": 0.7, "subsample": 0.8}
    options |= {"subsample_freq": 1, "verbose": -1, "n_jobs": 1}
    held = np.arange(len(y)) % 8 == 0
    trials = [
        lightgbm.LGBMRegressor(num_leaves=leaves, n_estimators=3000, **options).fit(
            x[~held],
            y[~held],
            eval_X=x[held],
            eval_y=y[held],
            callbacks=[lightgbm.early_stopping(100, verbose=False)],
        )
        for leaves in (15, 127)
    ]
    best = min(trials, key=lambda each: each.best_score_["valid_0"]["l2"])
    return best.set_params(n_estimators=best.best_iteration_).fit(x, y)


def run_survey(name, survey):
    """Print one task's scores. Returns its error and its fit's time, as shares of LightGBM's."""
    x, y, x_test, y_test = survey.split()
    coloured, _, coloured_test, _ = survey.split(colours=True)
    ours, seconds = timed(daskdr.IndexRegressionCV().fit, x, y)
    peer, peer_seconds = timed(tuned_lightgbm, coloured, y)
    errors, peer_errors = ours.predict(x_test) - y_test, peer.predict(coloured_test) - y_test
    known, pit = ~np.isnan(errors), ours.predict_cdf(x_test, y_test)
    ratio, inside = rms(errors[known]) / rms(peer_errors[known]), np.abs(pit - 0.5) < 0.45

    rows = x_test.iloc[np.resize(np.arange(len(x_test)), 30_000)]
    grid = np.linspace(0, DENSITY_ENDS.get(name, y.max()), 301)
    with threadpool_limits(1):
        unit = timed(HistGradientBoostingRegressor(random_state=0).fit(x, y).predict, rows)[1]
    ours.predict_quantiles(x_test[:2], [0.5])  # Loads the compiled code.
    costs = [
        timed(ours.predict, rows)[1],
        timed(ours.predict_quantiles, rows, [0.05, 0.5, 0.95])[1],
        timed(ours.predict_density, rows, grid)[1],
    ]
    print(
        f"{name:<13}{ratio:7.3f}{seconds:7.1f}{seconds / peer_seconds:7.2f}"
        f"{inside[known].mean():8.1%}"
        f"{''.join(f'{each / unit:8.2f}' for each in costs)}{(~known).sum():6}   "
        f"{ours.best_params_['link']} of {ours.n_components_}",
        flush=True,
    )
    if name in DENSITY_ENDS:
        densities = ours.predict_density(x_test, grid)[known]
        at_truth = densities[
            np.arange(known.sum()), np.rint(y_test[known] / grid[1]).astype(int).clip(0, 300)
        ]
        loss = np.mean((densities**2).sum(axis=1) * grid[1] - 2 * at_truth)
        gaps = known & x_test.isna().any(axis=1).to_numpy()
        print(
            f"{'':<13}CDE loss {loss:.2f}, PIT KS {kstest(pit[known], 'uniform').statistic:.3f}, "
            f"{np.mean(np.abs(pit[known] - 0.5) > 0.4999):.2%} at the ends; rows with gaps: error "
            f"{rms(errors[gaps]) / rms(peer_errors[gaps]):.3f}, cover {inside[gaps].mean():.1%}"
        )
    return ratio, seconds / peer_seconds


def run_surveys():
    """Error and fitting time against LightGBM's; times to apply against untuned boosting's."""
    daskdr.IndexRegressionCV().fit(*make_friedman1(300, random_state=0))  # Loads the compiled code.
    for title, surveys in (("tuned on", SURVEYS), ("not tuned on", UNTUNED_SURVEYS)):
        print(f"\n{title:<13}  error  fit s    fit   cover predict  quant. density  NaNs")
        errors, times = np.array([run_survey(name, load()) for name, load in surveys.items()]).T
        print(
            f"error: geometric mean {np.exp(np.log(errors).mean()):.3f}, median "
            f"{np.median(errors):.3f}, worst {errors.max():.3f}; "
            f"fit {np.exp(np.log(times).mean()):.2f}"
        )
    print("targets: error 0.95, 0.98, 1.05; fit 2.5; predict 0.5, quantiles 2, density 5")
    print("CDE loss -8.5 and -15.5, KS 0.03, ends 0.5%; with gaps 1.05 and 86-94%")


def run_growth():
    """The error against the true mean with 1e5 and with 3e6 rows, under noise of unit variance."""
    random = np.random.default_rng(0)
    x, test = (random.standard_normal((n, 10), np.float32) for n in (3_000_000, 50_000))
    noise, ratios = random.normal(size=len(x)), []
    for name, law in WEAK_LAWS.items():
        few, many = (
            rms(
                daskdr.IndexRegressionCV().fit(x[:n], law(x[:n]) + noise[:n]).predict(test)
                - law(test)
            )
            for n in (100_000, len(x))
        )
        ratios.append(many / few)
        print(f"{name:<14}{few:8.4f}{many:8.4f}{ratios[-1]:6.2f}", flush=True)
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.2f}; target 0.4")


def tobit(x, y, upper):
    """A plane's predictions, by maximum likelihood with upper limits."""
    design = np.column_stack([np.ones(len(y)), (x - x.mean(axis=0)) / x.std(axis=0)])

    def loss(constants):
        z = (y - design @ constants[1:]) / np.exp(constants[0])
        return -np.where(upper, norm.logcdf(z), norm.logpdf(z) - constants[0]).sum()

    return design @ minimize(loss, np.zeros(design.shape[1] + 1)).x[1:]


def run_rows():
    """Lost faint values, upper limits and categories."""
    random = np.random.default_rng(0)
    x, noise = (
        pd.DataFrame(random.normal(size=(12_000, 3)), columns=list("abc")),
        0.3 * random.normal(size=12_000),
    )
    train, test = slice(6000), slice(6000, None)

    y, lost = x.a + np.sin(x.b) + noise, x.assign(a=x.a.where(x.a < 1))
    errors = daskdr.IndexRegressionCV().fit(lost[train], y[train]).predict(lost[test]) - y[test]
    print(f"faint values lost: bias {errors[x.a >= 1].mean() / y.std():.3f} spreads; target 0.05")

    truth = x.a + 0.3 * x.a**2 - 0.7 * np.sin(x.b)
    y, limit = truth + noise, np.quantile(truth + noise, 1 / 3) + 0.2 * x.c
    model = daskdr.IndexRegressionCV().fit(x, np.maximum(y, limit), upper_limit=y < limit)
    (low, high), faint = model.predict_interval(x), truth < limit
    print(
        f"limits: bias {(model.predict(x) - truth)[faint].mean():.3f} where most rows are limits, "
        f"cover {((low < y) & (y < high))[faint].mean():.1%}; target 0.07"
    )

    levels = random.integers(25, size=len(x))
    y, x = np.tanh(x.a) + random.normal(size=25)[levels] + noise, x.assign(c=levels.astype(str))
    x["c"] = "type " + x["c"]
    errors = daskdr.IndexRegressionCV().fit(x[train], y[train]).predict(x[test]) - y[test]
    print(f"25 levels: {rms(errors) / rms(noise[test]):.3f} x the noise; target 1.03")

    x, y, upper = resolve_gas()
    means = {
        "default model": daskdr.IndexRegressionCV().fit(x, y, upper_limit=upper).predict(x),
        "Tobit plane": tobit(x.to_numpy(), y, upper),
        "limits as values": daskdr.IndexRegressionCV().fit(x, y).predict(x),
    }
    for name, each in means.items():
        print(f"resolve_gas, {name}: mean {each[upper].mean():.2f} in the rows with limits")


def run_noise():
    """How many of five columns of noise are kept, in 1000 rows of Friedman's first function."""
    tables = (make_friedman1(1000, 10, noise=1, random_state=seed) for seed in range(10))
    kept = np.mean([daskdr.IndexRegressionCV().fit(x, y).support_[5:] for x, y in tables])
    print(f"noise columns kept: {kept:.0%}; target 10%")


def run_sizes():
    """Many classes, and many columns. Run it alone, since the peak is that of the process."""
    random = np.random.default_rng(0)
    labels = np.arange(5000) % 500
    x = random.normal(size=(500, 10))[labels] + 0.4 * random.normal(size=(5000, 10))
    print(f"500 classes: {timed(daskdr.IndexClassifierCV().fit, x, labels)[1]:.0f} s; target 60")
    x = random.standard_normal((1000, 20_000), np.float32)
    seconds = timed(daskdr.IndexRegressionCV().fit, x, x[:, 5] + 0.1 * random.normal(size=1000))[1]
    print(f"1,000 x 20,000: {seconds:.0f} s, peak {peak_bytes() / 1e9:.2f} GB; target 1.5")


PARTS = {
    "sizes": run_sizes,
    "surveys": run_surveys,
    "growth": run_growth,
    "rows": run_rows,
    "noise": run_noise,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
