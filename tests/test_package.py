import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import daskdr
from daskdr.core import jit


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).strip()


def test_importing_daskdr_loads_no_library():
    loaded = python("import sys, daskdr; print(*sys.modules)").split()
    assert {"numpy", "dask", "numba", "sklearn"}.isdisjoint(loaded)


def test_every_public_name_resolves_and_is_documented():
    assert [name for name in daskdr.__all__ if not getattr(daskdr, name).__doc__] == []


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    shutil.copy(jit.__file__, tmp_path)
    (tmp_path / "twice.py").write_text("from jit import kernel\n@kernel\ndef f(x): return 2 * x\n")
    # A file where each cache folder would go stops root too.
    blocked = Path(tmp_path / "__pycache__")
    blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python("import twice; print(twice.f(21))", cwd=tmp_path, env=os.environ | places) == "42"


@pytest.mark.parametrize("layer", ["workflows", "report", "cli"])
def test_upper_layers_use_no_private_member_of_another(layer):
    folder = Path(daskdr.__file__).parent / layer
    used = [
        f"{path.name}:{node.lineno} {name}"
        for path in folder.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        for name in names_from_elsewhere(node)
        if re.match(r"_[^_]", name)
    ]
    assert not used


def names_from_elsewhere(node):
    """What a node imports, or takes from an object other than its own instance."""
    match node:
        case ast.Attribute(value=ast.Name(id="self" | "cls")):
            return []
        case (
            ast.Attribute(attr=name)
            | ast.Call(
                func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                args=[_, ast.Constant(name), *_],
            )
        ):
            return [name]
        case ast.ImportFrom(names=names):
            return [each.name for each in names]
    return []
