import json
import re
import shlex
import tomllib
import warnings
from pathlib import Path

import pytest

import daskdr
from daskdr.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


# The commands on these pages run too. A block marked `sh` needs the reader's own files.
WALKTHROUGHS = {"README.md", "tutorial.md", "equation-tutorial.md", "recipes.md"}
NUMBER = re.compile(r"\d+(?:[,.]\d+)*")


def examples(page):
    """The language and the text of each block that runs, or that shows a command's output."""
    languages = "python|bash|text" if page.name in WALKTHROUGHS else "python"
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_commands(block, capsys):
    """Run each command of a block, and return what the last one printed."""
    for line in block.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "daskdr"
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        printed = capsys.readouterr()
        assert ended.value.code == 0, printed.err
    return printed.out


def assert_quotes(quoted, printed):
    """Each quoted line was printed, in this order: its words, and its numbers within 3%."""

    def words(line):
        return NUMBER.sub("#", line).split()

    def values(line):
        # A standard error is itself too uncertain to be compared so closely.
        return [float(n.replace(",", "")) for n in NUMBER.findall(re.sub(r"± [\d.]+", "", line))]

    lines = iter(printed.splitlines())
    for stated in filter(str.strip, quoted.splitlines()):
        found = next((line for line in lines if words(line) == words(stated)), None)
        assert found, f"{stated!r} is not in:\n{printed}"
        assert values(found) == pytest.approx(values(stated), rel=0.03), printed


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_of_a_page_run_and_print_what_it_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, printed = {}, ""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", daskdr.DaskdrWarning)
        for language, block in examples(page):
            if language == "python":
                exec(compile(block, page.name, "exec"), namespace)
            elif language == "bash":
                printed = run_commands(block, capsys)
            else:
                assert_quotes(block, printed)
    assert "daskdr" in namespace
    if page.name == "tutorial.md":
        local, on_cluster = (
            {model: score["rmse"] for model, score in json.loads(text)["scores"].items()}
            for text in (Path(f, "summary.json").read_text() for f in ("photoz", "photoz-cluster"))
        )
        assert on_cluster == pytest.approx(local, rel=1e-4)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"auto\w+:: daskdr\.(?:report\.)?(\w+)", (ROOT / "docs/api.rst").read_text()
    )
    assert sorted(listed) == daskdr.__all__


def test_the_version_is_the_same_everywhere():
    version = daskdr.__version__
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == version
    assert (
        re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)[0] == version
    )
    recipes = (ROOT / "deploy/Dockerfile", ROOT / "deploy/kubernetes/daskjob.yaml")
    assert {tag for f in recipes for tag in re.findall(r"/daskdr:(\S+)", f.read_text())} == {
        version
    }


def test_no_page_has_a_name_that_sphinx_writes_over():
    assert not {page.stem for page in PAGES} & {"search", "genindex", "modindex", "py-modindex"}
