import re
import shlex
import shutil
from importlib.resources import files
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def commands(page):
    blocks = re.findall(r"^```bash\n(.*?)^```", (DOCS / page).read_text("utf-8"), re.M | re.S)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("daskdr ")]


def values_in(text):
    return [float(value) for value in re.findall(r"([\d.]+) ±", text)]


def test_the_recipes_run(daskdr):
    runs = [daskdr(*command) for command in commands("recipes.md")]
    assert len(runs) > 5
    assert [run.err for run in runs if run.status] == []


def test_the_tutorial_runs_and_prints_what_it_says(daskdr):
    shutil.copy(files("kcorrect") / "data/test/gst_tests_small.fits", "galaxies.fits")
    runs = [daskdr(*command) for command in commands("tutorial.md")]
    assert [run.err for run in runs if run.status] == []
    texts = [(DOCS / "tutorial.md").read_text("utf-8"), runs[1].out, runs[-1].out]
    stated, local, on_cluster = (values_in(text.partition("Constants")[2]) for text in texts)
    assert local == on_cluster
    assert local[: len(stated)] == pytest.approx(stated, rel=0.03)


def test_the_equation_tutorial_runs_and_prints_what_it_says(daskdr):
    page = (DOCS / "equation-tutorial.md").read_text("utf-8")
    exec(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)[0], {})
    runs = [daskdr(*command) for command in commands("equation-tutorial.md")]
    assert [run.err for run in runs if run.status] == []
    for stated, run in zip(
        re.findall(r"^```text\n(.*?)^```", page, re.M | re.S), runs[:2], strict=True
    ):
        said, found = values_in(stated), values_in(run.out)
        assert found[: len(said)] == pytest.approx(said, rel=0.03)
