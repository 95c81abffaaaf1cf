import errno
import os
import shutil
import sys
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr
from astropy.table import Table

from daskdr.catalog.locations import Location
from daskdr.catalog.writing import check_table_output, publishing, staging
from daskdr.catalog.writing.staging import staged_output
from daskdr.errors import InputError, OutputError
from tests.catalog.formats.tables import assert_same, read_all, write

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(params=["local", "remote"])
def root(request, tmp_path):
    if request.param == "local":
        yield str(tmp_path)
        return
    yield f"memory://{tmp_path.name}"
    memory = fsspec.filesystem("memory")
    for path in memory.find(tmp_path.name):
        memory.rm_file(path)


def contents(root):
    folder = Location.of(root)
    return {name: (folder / name).read_bytes() for name in folder.files()}


def put(location, content=b"mine"):
    with fsspec.open(location, "wb", auto_mkdir=True) as file:
        file.write(content)


def write_fit(location, text, **options):
    with staged_output(location, names=["model.zarr", "report.html"], **options) as folder:
        zarr.create_group(folder / "model.zarr", attributes={"daskdr_format": 1}).create_group(text)
        (folder / "report.html").write_text(text)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_failure_leaves_nothing(root, tmp_path, error):
    def fail():
        with staged_output(f"{root}/new/out") as path:
            (path / "a").write_text("half")
            assert Location.of(f"{root}/new/out").info() is None
            raise error

    with pytest.raises(error):
        fail()
    assert not contents(root)
    assert not os.listdir(tmp_path)


def test_existing_output_is_refused_before_any_work(root):
    write_fit(f"{root}/fit", "first")
    with pytest.raises(OutputError, match="already exists"), staged_output(f"{root}/fit"):
        pytest.fail("work began")


def test_output_that_appears_meanwhile_is_kept(root):
    with pytest.raises(OutputError), staged_output(f"{root}/fit") as path:  # noqa: PT012
        (path / "a.csv").write_text("ours")
        put(f"{root}/fit/a.csv")
    assert contents(root) == {"fit/a.csv": b"mine"}


@pytest.mark.parametrize("extension", ["parquet", "fits", "ecsv", "csv"])
def test_overwrite_replaces_only_a_file_of_ours(root, tmp_path_factory, extension):
    path, original = f"{root}/t.{extension}", tmp_path_factory.mktemp("theirs") / f"t.{extension}"
    Table({"mine": [1.5, 2]}).write(original)
    for content in (original.read_bytes(), b"notes"):
        put(path, content)
        with pytest.raises(OutputError, match="no sign that daskdr wrote it"):
            write(path, {"a": np.ones(3)}, overwrite=True)
        assert contents(root) == {f"t.{extension}": content}
    put(path, b"")
    for value in (1.5, 2.5):
        write(path, {"a": np.full(3, value)}, overwrite=True)
        assert_same(read_all(path), {"a": [value] * 3})


@pytest.mark.parametrize("extension", ["parquet", "fits", "ecsv", "csv"])
def test_a_file_that_was_edited_is_kept(root, extension):
    path = f"{root}/t.{extension}"
    write(path, {"a": np.array(["galaxy"])})
    ours = Location.of(path).read_bytes()
    for edited in (ours.replace(b"galaxy", b"quasar"), ours + b"star\n"):
        put(path, edited)
        with pytest.raises(OutputError, match=r"has changed|no sign"):
            write(path, {"a": np.ones(3)}, overwrite=True)
        assert Location.of(path).read_bytes() == edited
    put(path, ours)
    write(path, {"other": np.ones(3)}, overwrite=True)
    assert_same(read_all(f"{root}/*"), {"other": np.ones(3)})


def test_the_names_of_a_csv_prove_nothing(root):
    put(f"{root}/t.csv", b"prediction,index_1\n1,2\n")
    with pytest.raises(OutputError, match="no sign that daskdr wrote it"):
        write(f"{root}/t.csv", dict.fromkeys(["prediction", "index_1"], np.ones(2)), overwrite=True)


@pytest.mark.parametrize(
    "edit",
    [
        lambda group: group.create_array("twice_a", data=np.ones(99)),
        lambda group: group.create_group("mine"),
        lambda group: group["a"].set_basic_selection(3, -1.0),
        lambda group: group["a"].append(np.ones(2)),
        lambda group: group["a"].update_attributes({"units": "Jy"}),
        lambda group: group.update_attributes({"note": "mine"}),
    ],
)
def test_a_store_that_was_edited_is_kept(root, edit):
    write(f"{root}/t.zarr", {"a": np.arange(99.0)})
    edit(zarr.open_group(f"{root}/t.zarr", use_consolidated=False))
    before = contents(root)
    with pytest.raises(OutputError, match=r"has changed|did not write"):
        write(f"{root}/t.zarr", {"a": np.ones(99)}, overwrite=True)
    assert contents(root) == before


@pytest.mark.parametrize("name", ["report.html", "model.zarr/notes.txt", "model.zarr/first/notes"])
def test_a_fit_that_was_edited_is_kept(root, name):
    write_fit(f"{root}/fit", "first")
    put(f"{root}/fit/{name}", b"my notes on daskdr")
    before = contents(root)
    with pytest.raises(OutputError, match=r"has changed|did not write"):
        write_fit(f"{root}/fit", "second", overwrite=True)
    assert contents(root) == before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_copy_of_our_attributes_proves_nothing(tmp_path, has_checksums):
    write(tmp_path / "t.zarr", {"a": np.ones(3)})
    if not has_checksums:
        del zarr.open_group(tmp_path / "t.zarr").attrs["daskdr_checksums"]
    ours = xr.open_zarr(tmp_path / "t.zarr")
    ours.assign(a=ours.a.copy(data=np.zeros(3))).to_zarr(tmp_path / "mine.zarr")
    with pytest.raises(OutputError, match=r"has changed|did not write"):
        write(tmp_path / "mine.zarr", {"a": np.ones(3)}, overwrite=True)
    write(tmp_path / "t.zarr", {"b": np.ones(2)}, overwrite=True)
    assert_same(read_all(tmp_path / "t.zarr"), {"b": np.ones(2)})


@pytest.mark.parametrize("extension", ["parquet", "fits", "ecsv"])
def test_a_file_of_version_0_1_gives_way(tmp_path, extension):
    path = shutil.copy(STORED / f"outputs-0.1/t.{extension}", tmp_path)
    write(path, {"new": np.ones(2)}, overwrite=True)
    assert_same(read_all(path), {"new": np.ones(2)})


def test_a_fit_of_version_0_1_gives_way(tmp_path):
    shutil.copytree(min(STORED.glob("format-1/*.zarr")), tmp_path / "model.zarr")
    put(f"{tmp_path}/report.html")
    with pytest.raises(OutputError, match=r"report\.html, which daskdr did not write"):
        write_fit(tmp_path, "new", overwrite=True)
    put(f"{tmp_path}/report.html", b"<title>daskdr</title>")
    write_fit(tmp_path, "new", overwrite=True)
    assert set(contents(tmp_path)) == {
        "report.html",
        "model.zarr/zarr.json",
        "model.zarr/new/zarr.json",
    }


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.zarr"])
def test_replacing_keeps_permissions(tmp_path, name):
    def modes():
        return {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}

    write(tmp_path / name, {"a": np.ones(3)})
    for path in tmp_path.rglob("*"):
        path.chmod(0o710 if path.is_dir() else 0o640)
    before = modes()
    write(tmp_path / name, {"a": np.ones(3), "b": np.ones(3)}, overwrite=True)
    assert modes() == before


def test_an_unfinished_output_is_private(tmp_path):
    with staged_output(tmp_path / "fit"):
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]


def test_the_working_folder_can_be_the_output(tmp_path, monkeypatch):
    write_fit(tmp_path / "fit", "first")
    monkeypatch.chdir(tmp_path / "fit")
    write_fit(".", "second", overwrite=True)
    assert Path("report.html").read_text() == "second"


def write_version(path, version):
    if path.suffix:
        write(path, {version: np.ones(3), "both": np.array([version] * 3)}, overwrite=True)
    else:
        write_fit(path, version, overwrite=True)


@pytest.mark.parametrize("can_swap", [True, False])
@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.zarr", "fit"])
def test_a_kill_at_any_step_loses_nothing(tmp_path, monkeypatch, name, can_swap):
    """A copy of the disk before and after each step is what a kill there would leave."""

    def visible(folder):
        files = contents(folder).items()
        return {key: value for key, value in files if "/." not in f"/{key}"}

    def recording(step):
        def record(*arguments):
            left.append(shutil.copytree(disk, tmp_path / str(len(left))))
            step(*arguments)
            left.append(shutil.copytree(disk, tmp_path / str(len(left))))

        return record

    def refuse(*folders):
        raise OSError(errno.EINVAL, "Invalid argument")

    if can_swap and sys.platform != "linux":
        pytest.skip("Only Linux swaps folders.")
    disk, left = tmp_path / "disk", []
    write_version(disk / name, "old")
    if (disk / name).is_dir():
        put(f"{disk / name}/plots/notes.txt")
    old = visible(disk)
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_move", recording(publishing._move))
        patch.setattr(publishing, "_swap", recording(publishing._swap) if can_swap else refuse)
        write_version(disk / name, "new")
    new = visible(disk)
    assert left
    assert new != old
    for state in left:
        assert visible(state) in (old, new) or not can_swap
        write_version(state / name, "new")
        assert visible(state) == new
        assert not list(state.rglob("*partial*"))


def test_a_first_upload_that_was_killed_can_be_repeated(monkeypatch, tmp_path):
    def move_and_record(origin, destination):
        move(origin, destination)
        left.append(contents(store))

    store, move, left = f"memory://{tmp_path.name}/t.zarr", publishing._move, []
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_move", move_and_record)
        write(store, {"a": np.ones(3)})
    assert len(left) == 4
    for state in left:
        fsspec.filesystem("memory").rm(store, recursive=True)
        for name, content in state.items():
            put(f"{store}/{name}", content)
        write(store, {"b": np.ones(3)})
        assert set(contents(store)) == {"zarr.json", "b/zarr.json", "b/c/0"}
    fsspec.filesystem("memory").rm(store, recursive=True)


def test_a_store_gives_way_only_to_its_own_kind(root):
    def write_model(location):
        with staged_output(location, overwrite=True, names=["zarr.json"]) as folder:
            zarr.create_group(folder, attributes={"daskdr_format": 1})

    write(f"{root}/site/t.zarr", {"a": np.ones(3)})
    put(f"{root}/site/report.html")
    write_model(f"{root}/m.zarr")
    before = contents(root)
    with pytest.raises(OutputError, match="holds a model"):
        write(f"{root}/m.zarr", {"a": np.ones(3)}, overwrite=True)
    with pytest.raises(OutputError, match="holds a catalog"):
        write_model(f"{root}/site/t.zarr")
    with pytest.raises(OutputError, match="holds a catalog"):
        write_fit(f"{root}/site/t.zarr", "new", overwrite=True)
    with pytest.raises(OutputError, match=r"report\.html, which daskdr did not write"):
        write_fit(f"{root}/site", "new", overwrite=True)
    assert contents(root) == before


def test_overwrite_replaces_only_our_files(root):
    write_fit(f"{root}/fit", "first")
    put(f"{root}/fit/notes.txt")
    write_fit(f"{root}/fit", "second", overwrite=True)
    files = contents(f"{root}/fit")
    assert set(files) == {
        "notes.txt",
        "report.html",
        "model.zarr/zarr.json",
        "model.zarr/second/zarr.json",
    }
    assert (files["notes.txt"], files["report.html"]) == (b"mine", b"second")


def test_overwrite_of_a_store_drops_old_columns_and_keeps_other_files(root):
    write(f"{root}/t.zarr", {"old": np.ones(5)})
    put(f"{root}/t.zarr/notes.txt")
    write(f"{root}/t.zarr", {"new": np.ones(3)}, overwrite=True)
    assert set(contents(f"{root}/t.zarr")) == {"zarr.json", "notes.txt", "new/zarr.json", "new/c/0"}
    assert_same(read_all(f"{root}/t.zarr"), {"new": np.ones(3)})


def test_overwrite_refuses_what_others_wrote(root):
    put(f"{root}/site/report.html")
    put(f"{root}/photos.zarr/cat.jpg")
    put(f"{root}/theirs.zarr/.zgroup", b'{"zarr_format": 2}')
    before = contents(root)
    with pytest.raises(OutputError, match=r"report\.html, which daskdr did not write"):
        write_fit(f"{root}/site", "new", overwrite=True)
    for name in ("photos.zarr", "theirs.zarr"):
        with pytest.raises(OutputError, match="daskdr did not write"):
            write(f"{root}/{name}", {"a": np.ones(3)}, overwrite=True)
    assert contents(root) == before


@pytest.mark.parametrize("failing", range(5))
def test_interrupted_replacement_restores_the_old_output(root, monkeypatch, failing):
    write_fit(f"{root}/fit", "first")
    before, move, calls = contents(root), publishing._move, iter(range(99))

    def interrupted(*pair):
        if next(calls) == failing:
            raise KeyboardInterrupt
        move(*pair)

    monkeypatch.setattr(publishing, "_move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_fit(f"{root}/fit", "second", overwrite=True)
    assert contents(root) == before


def test_store_is_not_readable_until_all_of_it_is_there(root, monkeypatch):
    moved, move = [], publishing._move
    monkeypatch.setattr(publishing, "_move", lambda a, b: (move(a, b), moved.append(b.path)))
    write(f"{root}/t.zarr", {"a": np.ones(3), "z": np.ones(3)})
    assert moved[-1].endswith(("t.zarr", "t.zarr/zarr.json"))


@pytest.mark.parametrize("extension", ["zarr", "parquet", "fits", "csv"])
def test_full_disk(tmp_path, monkeypatch, extension):
    def no_room(*args):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(staging, "open", no_room, raising=False)
    with pytest.raises(OutputError, match=rf"t\.{extension}.*No space left"):
        write(tmp_path / f"t.{extension}", {"a": np.ones(9)}, [4])
    assert not os.listdir(tmp_path)


def test_bad_names(tmp_path):
    with pytest.raises(InputError, match="path is empty"):
        check_table_output("")
    write(tmp_path / "in.csv", {"a": np.ones(3)})
    with pytest.raises(OutputError, match="not a writable folder"):
        check_table_output(tmp_path / "in.csv/out.csv")
    with pytest.raises(OutputError, match=r"End its name in \.zarr"):
        check_table_output(tmp_path / "out.xlsx")
