import csv
import errno
import functools
import itertools
import os
import shutil
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import stats

import pacjax
from pacjax import bounds
from pacjax.sweeps._grid import Grid

AXES = {"x": np.linspace(0.1, 2, 7), "n": np.arange(1, 12), "y": np.array([3.0, -1.0, 0.5])}


def wave(x, n, y, scale=2.0):
    return scale * jnp.sin(x * n) + y


def expected_wave():
    x, n, y = np.meshgrid(*AXES.values(), indexing="ij")
    return 2 * np.sin(x * n) + y, 2 * x * np.cos(x * n)


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("chunk_size", [2, 10, 2**19])
def test_values_and_gradients(chunk_size):
    result = pacjax.sweep(wave, AXES, gradient="n", chunk_size=chunk_size)
    assert result["value"].dims == ("x", "n", "y")
    np.testing.assert_array_equal(result["y"], AXES["y"])
    np.testing.assert_allclose([result["value"], result["d_n"]], expected_wave(), atol=1e-14)


def test_chunks_tile_the_grid_in_row_major_order():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape, size = rng.integers(1, 12, rng.integers(1, 5)), int(rng.integers(1, 90))
        grid = Grid.of({f"a{i}": np.arange(n) for i, n in enumerate(shape)}, (), size)
        cells = np.arange(grid.cells).reshape(shape)
        pieces = [cells[grid.region(chunk)].ravel() for chunk in grid.chunks]
        np.testing.assert_array_equal(np.concatenate(pieces), cells.ravel())
        assert max(map(len, pieces)) <= size


def test_a_bound_with_a_bad_cell():
    bound = functools.partial(bounds.clopper_pearson, delta=0.05)
    result = pacjax.sweep(bound, {"errors": [0, 5, 20], "n": [10, 100]})
    errors, n = np.meshgrid([0, 5, 20], [10, 100], indexing="ij")

    assert isinstance(result, xr.DataArray)
    assert np.isnan(result.sel(errors=20, n=10))
    np.testing.assert_allclose(result, stats.beta.isf(0.05, errors + 1, n - errors), rtol=1e-9)


def test_single_precision_labels_cells_with_the_values_used():
    with jax.enable_x64(False):
        result = pacjax.sweep(lambda n, x: n * x, {"n": [3_000_000_000], "x": [0.1]})
    assert result.dtype == np.float32
    assert result.item() == np.float32(result["n"].item() * result["x"].item())


def test_one_compilation_serves_every_chunk(caplog):
    with jax.log_compiles():
        pacjax.sweep(wave, AXES, chunk_size=10)
    assert sum("Finished XLA compilation of jit(_chunk)" in text for text in caplog.messages) == 1


def test_draws_depend_on_the_cell_alone():
    def draw(a, b, key):
        return jax.random.uniform(key)

    axes = {"a": np.arange(9), "b": np.arange(9)}
    small, large = (pacjax.sweep(draw, axes, key=jax.random.key(0), chunk_size=n) for n in (4, 99))
    xr.testing.assert_identical(small, large)
    assert len(np.unique(small)) == 81


def test_zarr_and_csv_hold_the_same_numbers(tmp_path):
    plain = pacjax.sweep(wave, AXES, gradient=["x"])
    for name in ("a.zarr", "a.csv"):
        xr.testing.assert_identical(
            pacjax.sweep(wave, AXES, gradient=["x"], out=tmp_path / name), plain
        )
    xr.testing.assert_equal(
        xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False), plain
    )

    heading, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert heading == ["x", "n", "y", "value", "d_x"]
    table = plain.to_dataframe(dim_order=list(AXES)).reset_index()[heading]
    np.testing.assert_array_equal(np.array(rows, float), table)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.zarr"]


NAMED = {"kind": ["sin", "cos"], "x": np.linspace(0, 2, 7), "unit": ["m", "mm", ""], "n": [3, 1]}


def ripple(kind, x, unit, n):
    return {"wave": getattr(jnp, kind)(x * n) * len(unit), "root": jnp.sqrt(x), "far": x > 1}


def expected_ripple(kind, x, unit, n):
    """The outputs, and then their slopes in x."""
    slope = n * np.cos(x * n) if kind == "sin" else -n * np.sin(x * n)
    values = getattr(np, kind)(x * n) * len(unit), x**0.5, x > 1
    return *values, slope * len(unit), 0.5 / x**0.5 if x else np.inf, 0


@pytest.mark.parametrize(("order", "chunk_size"), [("0123", 24), ("1302", 1)])
def test_names_and_named_outputs_in_memory_zarr_and_csv(tmp_path, order, chunk_size):
    axes = dict([*NAMED.items()][int(i)] for i in order)
    run = functools.partial(pacjax.sweep, ripple, axes, gradient="x", chunk_size=chunk_size)
    result = run(out=tmp_path / "a.csv")
    variables = ["wave", "root", "far", "d_wave_d_x", "d_root_d_x", "d_far_d_x"]
    cells = [dict(zip(axes, cell, strict=True)) for cell in itertools.product(*axes.values())]
    expected = [expected_ripple(**cell) for cell in cells]
    # The root's infinite slope at 0 must not reach the other outputs.
    np.testing.assert_allclose(result.to_dataarray().values.reshape(6, -1).T, expected, atol=1e-14)

    heading, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert heading == [*axes, *variables]
    assert [row[:4] for row in rows] == [[*map(str, cell.values())] for cell in cells]
    np.testing.assert_allclose(np.array([row[4:] for row in rows], float), expected, atol=1e-14)

    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "a.zarr", progress=interrupt)
    xr.testing.assert_identical(run(out=tmp_path / "a.zarr"), result)
    opened = pacjax.open_sweep(tmp_path / "a.zarr")
    assert ([*opened], opened["unit"].dtype) == (variables, result["unit"].dtype)


class Pair(NamedTuple):
    value: float
    draw: float


def test_a_named_tuple_over_names_alone_with_draws():
    def pair(a, b, key):
        return Pair(np.float32(len(a)), jax.random.uniform(key))

    result = pacjax.sweep(pair, {"a": ["x", "yy"], "b": ["p", "q"]}, key=jax.random.key(0))
    assert result["value"].values.tolist() == [[1, 1], [2, 2]]
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(0), 1), 0)
    assert result["draw"].sel(a="yy", b="p") == jax.random.uniform(key)
    assert isinstance(pacjax.sweep(lambda x: {"value": x}, {"x": [1]}), xr.Dataset)


def test_names_stay_text_in_a_table(tmp_path):
    names = ["=1+1", "'=1+1", " -2", "007", 'a,"b"', "猫"]
    result = pacjax.sweep(lambda name: len(name), {"name": names}, out=tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text("utf-8").splitlines()[1:]
    written = [row[0] for row in csv.reader(lines, quoting=csv.QUOTE_NONNUMERIC)]
    assert written == ["'=1+1", "''=1+1", "' -2", *names[3:]]
    assert result["name"].values.tolist() == names


def test_other_names_make_another_sweep_and_lost_ones_are_restored(tmp_path):
    def run(names, output="a"):
        return pacjax.sweep(lambda name: {output: 1}, {"name": names}, out=tmp_path / "a.zarr")

    whole = run(["p", "q"]).load()
    for change in ((["q", "p"],), (["p", "q"], "b")):
        with pytest.raises(FileExistsError):
            run(*change)
    (tmp_path / "a.zarr/name/c/0").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="lost its axis name"):
        pacjax.open_sweep(tmp_path / "a.zarr")
    xr.testing.assert_identical(run(["p", "q"]), whole)


def interrupt(stage, done, total):
    if done == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("name", ["a.zarr", "a.csv"])
def test_an_interrupted_sweep_resumes_where_it_stopped(tmp_path, name):
    with pytest.raises(KeyboardInterrupt):
        pacjax.sweep(wave, AXES, out=tmp_path / name, progress=interrupt)
    with pytest.raises(ValueError, match="only 2 of its 7 chunks"):
        pacjax.open_sweep(next(tmp_path.iterdir()))

    reports = []
    resumed = pacjax.sweep(wave, AXES, out=tmp_path / name, progress=lambda *a: reports.append(a))
    assert reports[0] == ("Sweeping", 2, 7)
    xr.testing.assert_identical(resumed, pacjax.sweep(wave, AXES))


def weighted(weights):
    inner = jax.jit(lambda x: (weights * x).sum())
    return lambda x, n, y: inner(x) + n + y


WEIGHTS = np.arange(5000.0)


@pytest.mark.parametrize("name", ["a.zarr", "a.csv"])
def test_another_sweep_is_refused_and_nothing_is_lost(tmp_path, name):
    first = pacjax.sweep(weighted(WEIGHTS), AXES, out=tmp_path / name)
    before = contents(tmp_path)
    for change in (
        {"fn": wave},
        {"fn": weighted(np.where(WEIGHTS == 2500, 0, WEIGHTS))},
        {"axes": AXES | {"y": [3.0, -1.0, 0.6]}},
        {"axes": AXES | {"x": AXES["x"][:-1]}},
        {"gradient": "x"},
    ):
        with pytest.raises(FileExistsError, match="choose another path"):
            pacjax.sweep(**{"fn": weighted(WEIGHTS), "axes": AXES} | change, out=tmp_path / name)
    xr.testing.assert_identical(pacjax.sweep(weighted(WEIGHTS), AXES, out=tmp_path / name), first)
    assert contents(tmp_path) == before


def test_new_weights_or_a_new_key_make_another_sweep(tmp_path):
    weights = [jnp.zeros(5000)]

    def model(x, key):
        return weights[0].sum() + x * jax.random.uniform(key)

    def run(seed):
        return pacjax.sweep(model, {"x": [1.0]}, key=jax.random.key(seed), out=tmp_path / "a.zarr")

    assert run(0) == run(0)
    with pytest.raises(FileExistsError):
        run(1)
    weights[0] = weights[0].at[2500].set(1)
    with pytest.raises(FileExistsError):
        run(0)


def test_other_people_s_files_are_left_alone(tmp_path):
    (tmp_path / "folder.zarr").mkdir()
    (tmp_path / "folder.zarr" / "notes").write_text("mine")
    (tmp_path / "file.zarr").write_text("mine")
    zarr.create_group(tmp_path / "group.zarr")
    zarr.create_group(tmp_path / "later.zarr", attributes={"pacjax_sweep": 99})
    before = contents(tmp_path)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ValueError, match=r"not a pacjax sweep|upgrade pacjax"):
            pacjax.sweep(wave, AXES, out=path)
    assert contents(tmp_path) == before


def test_a_full_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        for name in ("a.zarr", "a.csv"):
            with pytest.raises(OSError, match="GiB free; make room"):
                pacjax.sweep(wave, AXES, out=tmp_path / name)
    assert not list(tmp_path.iterdir())

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:

        def fill_the_disk(stage, done, total):
            if done == 3:
                patch.setattr(zarr.Array, "__setitem__", no_space)

        with pytest.raises(OSError, match="finished chunks are kept"):
            pacjax.sweep(wave, AXES, out=tmp_path / "a.zarr", progress=fill_the_disk)
    np.testing.assert_allclose(
        pacjax.sweep(wave, AXES, out=tmp_path / "a.zarr"), expected_wave()[0], atol=1e-14
    )


@pytest.mark.parametrize(
    ("part", "content"),
    [
        ("value/c/6/0/0", None),
        ("d_x/c/0/0/0", None),
        ("value/c/3/0/0", b"cut short"),
        ("pacjax-progress/done/c/2", b""),
        ("n/c/0", None),
        ("x/c/0", b"cut short"),
    ],
)
def test_a_lost_part_is_refused_and_then_repaired(tmp_path, part, content):
    path = tmp_path / "a.zarr"
    whole, before = pacjax.sweep(wave, AXES, gradient="x", out=path).load(), contents(tmp_path)
    (path / part).unlink() if content is None else (path / part).write_bytes(content)
    with pytest.raises(ValueError, match="run the same sweep again"):
        pacjax.open_sweep(path)
    xr.testing.assert_identical(pacjax.sweep(wave, AXES, gradient="x", out=path), whole)
    assert contents(tmp_path) == before


def test_a_chunk_of_nan_is_not_taken_for_a_lost_one(tmp_path, caplog):
    pacjax.sweep(lambda x, n: x * jnp.nan, {"x": [1.0], "n": [0]}, out=tmp_path / "a.zarr")
    assert np.isnan(pacjax.open_sweep(tmp_path / "a.zarr")).all()
    assert not caplog.text
    (tmp_path / "a.zarr/value/zarr.json").unlink()
    with pytest.raises(ValueError, match="lost the description"):
        pacjax.open_sweep(tmp_path / "a.zarr")


def test_a_private_folder_stays_private_and_no_draft_stays(tmp_path):
    path, draft = tmp_path / "a.zarr", tmp_path / f".a.zarr.{'0' * 32}"
    path.mkdir(0o700)
    draft.mkdir()
    with pytest.raises(KeyboardInterrupt):
        pacjax.sweep(wave, AXES, out=path, progress=interrupt)
    (path / "value/c/0/0/0.1f.partial").touch()
    pacjax.sweep(wave, AXES, out=path)
    assert (path.stat().st_mode & 0o777, [*tmp_path.iterdir()]) == (0o700, [path])
    assert not [*path.rglob("*.partial")]

    # A run that was killed between finishing its table and clearing up.
    pacjax.sweep(wave, AXES, out=tmp_path / "a.csv")
    path.rename(tmp_path / "a.csv.partial")
    pacjax.sweep(wave, AXES, out=tmp_path / "a.csv")
    assert [*tmp_path.iterdir()] == [tmp_path / "a.csv"]


@pytest.mark.parametrize("name", ["a.zarr", "a.csv"])
def test_a_folder_that_cannot_be_written_to_is_named(tmp_path, monkeypatch, name):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied", "some/inner/file")

    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        with pytest.raises(ValueError, match=f"{name} cannot be made, as you have no permission"):
            pacjax.sweep(wave, AXES, out=tmp_path / name)
    monkeypatch.setattr(zarr.Array, "__setitem__", refuse)
    with pytest.raises(PermissionError, match=f"{name}: you have no permission"):
        pacjax.sweep(wave, AXES, out=tmp_path / name)


def test_the_chunks_of_a_process_that_died_are_taken_over(tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    result = pacjax.sweep(wave, AXES, out=tmp_path / "a.zarr")
    np.testing.assert_allclose(result, expected_wave()[0], atol=1e-14)
    with pytest.raises(ValueError, match="cannot share a CSV"):
        pacjax.sweep(wave, AXES, out=tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axes": {}}, "at least one axis"),
        ({"axes": AXES | {"x": []}}, "axis x must be a 1-D array"),
        ({"axes": AXES | {"x": [[1.0]]}}, "axis x must be a 1-D array"),
        ({"axes": AXES | {"x": "ab"}}, "axis x must be a 1-D array"),
        ({"axes": AXES | {"x": [1, "a"]}}, "all numbers or all strings, but has 1"),
        ({"axes": AXES | {"x": ["a", "a"]}}, "the name 'a' twice"),
        ({"axes": AXES | {"x": ["a\0"]}}, "control character"),
        ({"axes": AXES | {"x": ["a"]}, "gradient": "x"}, "no gradient in x"),
        ({"axes": dict.fromkeys(AXES, tuple("abcdefghijk"))}, "1,331 combinations"),
        ({"axes": AXES | {"x": ["a", "b"]}, "fn": lambda x, **_: {x: 1}}, "same outputs"),
        ({"fn": lambda **_: {}}, "no outputs"),
        ({"fn": lambda **_: (1, 2)}, "dict or NamedTuple"),
        ({"fn": lambda **_: {"a": {"b": 1}}}, "output 'a' is not one"),
        ({"fn": lambda **_: {"a": "b"}}, "output 'a' is not one"),
        ({"fn": lambda **_: {"../a": 1}}, "output cannot be named"),
        ({"fn": lambda **_: {"n": 1}}, "cannot be named 'n'"),
        ({"fn": lambda **_: {"a": 1, "d_a_d_x": 1}, "gradient": "x"}, "two results"),
        ({"axes": AXES | {"x": [np.nan]}}, "axis x must be finite"),
        ({"axes": AXES | {"z": [1]}}, "takes x, n, y, scale"),
        ({"axes": AXES | {"=1+1": [1]}}, "cannot be one"),
        ({"axes": AXES | {"value": [1]}, "fn": lambda **_: 0}, "cannot be named 'value'"),
        ({"axes": dict.fromkeys(AXES, np.arange(10**5))}, "1e.15 cells"),
        ({"axes": dict.fromkeys(AXES, np.arange(10**3))}, "GiB of memory"),
        ({"gradient": "z"}, "'z' is not one"),
        ({"chunk_size": 0}, "at least 1"),
        ({"fn": lambda **_: jnp.zeros(2)}, "one real number"),
        ({"processes": 2}, "give both processes and a process_id"),
        ({"processes": 2, "process_id": 2}, "give both processes and a process_id"),
        ({"out": "a.txt"}, "must end in"),
        ({"out": "no/such/folder/a.csv"}, "no folder"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, OSError), match=message):
        pacjax.sweep(**{"fn": wave, "axes": AXES} | change)


def test_a_spaced_n_is_rounded_only_for_a_formula_that_needs_it_whole():
    axes = {"n": np.geomspace(1, 1000, 20)}
    found = pacjax.sweep(lambda n: pacjax.published.log_tail_sum(0.1, 0.0, n, 0.2), axes)
    assert found["n"].values.tolist() == np.unique(axes["n"].round()).tolist()
    assert np.isfinite(found).all()
    assert (pacjax.sweep(lambda n: bounds.hoeffding(0, n, 0.05), axes)["n"] == axes["n"]).all()


def test_a_sweep_is_the_same_whatever_jax_has_forgotten(tmp_path):
    """A long process's caches drop some traces, and keep others that hold the dropped ones."""
    inner = jax.jit(lambda a: jnp.sin(a) * a)
    outer = jax.jit(lambda a: inner(a) + 1)
    axes, out = {"a": np.arange(5.0)}, tmp_path / "a.zarr"
    first = pacjax.sweep(lambda a: outer(a) * inner(a), axes, out=out)
    inner.clear_cache()
    xr.testing.assert_identical(pacjax.sweep(lambda a: outer(a) * inner(a), axes, out=out), first)
