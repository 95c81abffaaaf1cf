"""Archives of the stores that a release wrote, each beside what `observe` saw of it then.

To write that of a new format: ``python -m tests.stored.archives``.
"""

import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import daskdr
from daskdr.estimators.saving import FORMAT_VERSION
from daskdr.estimators.saving.schema import SCHEMA
from tests.stored.cases import CASES, assert_same, kinds_in, observe

# These are also read from format 1 and saved again, which gives kinds that no new fit has.
UPGRADED = ["search_treated_blend", "search_kernel"]


def archive_of(version):
    return Path(__file__).parent / f"format-{version}" / "every-kind.tar.xz"


def names_in(version):
    with tarfile.open(archive_of(version)) as archive:
        return [name.removesuffix(".zarr") for name in archive.getnames() if name.endswith(".zarr")]


def unpack(version, folder):
    with tarfile.open(archive_of(version)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def _anonymous(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(scratch):
    target = archive_of(FORMAT_VERSION)
    if target.exists():
        raise SystemExit(f"{target} exists. The stores of a released format are never rewritten.")
    old = unpack(1, scratch / "old")
    models = {name: fit() for name, fit in CASES.items()}
    models |= {f"upgraded_{name}": daskdr.load(old / f"{name}.zarr") for name in UPGRADED}
    kinds = set().union(*(kinds_in(SCHEMA.to_group(model)) for model in models.values()))
    if absent := SCHEMA.kinds.keys() - kinds:
        raise SystemExit(f"No case holds these kinds: {sorted(absent)}")

    new = scratch / "new"
    new.mkdir()
    for name, model in models.items():
        # What is recorded comes from the fit itself, so that a loss in saving cannot enter it.
        seen = observe(name, model)
        daskdr.save(model, new / f"{name}.zarr")
        assert_same(observe(name, daskdr.load(new / f"{name}.zarr")), seen)
        (new / f"{name}.json").write_text(json.dumps(seen))
    target.parent.mkdir(exist_ok=True)
    with tarfile.open(target, "w:xz", preset=9) as archive:
        for path in sorted(new.iterdir()):
            archive.add(path, path.name, filter=_anonymous)


if __name__ == "__main__":
    warnings.simplefilter("ignore", daskdr.DaskdrWarning)
    with tempfile.TemporaryDirectory() as folder:
        write_archive(Path(folder))
