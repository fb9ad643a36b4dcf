import dataclasses
import io
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import pacjax
from pacjax import plot

SAVED = Path(__file__).parent / "data/saved/0.1.0"


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def by_name(*names):
    """The value for the i-th name is (i + 1) x."""
    x = np.array([3.0, 1, 2])
    values = np.outer(np.arange(len(names)) + 1, x)
    return xr.DataArray(values, {"kind": [*names], "x": x}, name="value")


def test_plots_show_the_values(tmp_path):
    axes = {"n": np.geomspace(1, 1e4, 2000), "c": [2.0], "k": np.arange(20.0, 0, -1)}
    result = pacjax.sweep(lambda n, c, k: c * k / n, axes).assign_attrs(function="$\\oops{$")

    drawn = plot.lines(result).axes[0]
    assert (drawn.get_xscale(), drawn.get_yscale(), drawn.get_title()) == ("log", "log", "c = 2")
    assert len(drawn.lines) == 8
    for line, text in zip(drawn.lines, legend(drawn), strict=True):
        np.testing.assert_allclose(line.get_ydata(), 2 * float(text) / line.get_xdata())

    figure = plot.heat_map(result)
    cells = figure.axes[0].collections[0].get_array()
    assert (cells.shape, cells[0, 0], cells[-1, 0]) == ((20, 600), 2, 40)
    figure.savefig(tmp_path / "map.png")  # the name is not parsed as mathematics
    with pytest.raises(ValueError, match="needs 2 axes"):
        plot.heat_map(result.sel(k=1))


def test_names_in_the_users_own_axes():
    names = ["z", "_a", "$\\oops{$", *"bcdefghij"]
    figure = Figure()
    left, right = figure.subfigures(1, 1).subplots(1, 2)
    left.set(title="mine", yscale="log")
    left.plot([1, 2], label="theirs")
    assert plot.lines(by_name(*names), ax=left) is figure
    assert plot.heat_map(by_name(*names), ax=right) is figure

    assert (left.get_title(), left.get_yscale(), legend(left)) == (
        "mine",
        "log",
        ["theirs", *names],
    )
    assert left.lines[2].get_xydata().tolist() == [[1, 2], [2, 4], [3, 6]]
    assert len({(line.get_color(), line.get_linestyle()) for line in left.lines[1:]}) == len(names)
    assert [text.get_text() for text in right.get_xticklabels()] == names
    assert right.collections[0].get_array()[:, 1].tolist() == [2, 4, 6]
    figure.savefig(io.BytesIO(), format="svg")


def test_named_outputs_get_a_line_or_a_panel_each():
    one = by_name("p", "q")
    result = xr.Dataset({"b": one, "a": -one, "d_b_d_x": 0 * one}, attrs={"outputs": ["b", "a"]})
    (axes,) = plot.lines(result.sel(kind="q")).axes
    assert (legend(axes), axes.get_title()) == (["b", "a"], "kind = q")
    assert axes.lines[1].get_ydata().tolist() == [-2, -4, -6]
    assert [axes.get_ylabel() for axes in plot.lines(result).axes] == ["b", "a"]
    with pytest.raises(ValueError, match="each panel, 2 here"):
        plot.heat_map(result, ax=axes)
    with pytest.raises(ValueError, match="plot one variable"):
        plot.lines(result[["d_b_d_x"]])
    with pytest.raises(TypeError, match="must be Matplotlib axes"):
        plot.lines(one, ax=Figure())
    with pytest.raises(ValueError, match="at most 40 names"):
        plot.lines(by_name(*map(str, range(41))))


@pytest.mark.parametrize("draw", [plot.lines, plot.heat_map])
def test_missing_glyphs_give_one_warning(draw):
    with pytest.warns(UserWarning, match="font lacks '[猫犬]{2}'") as caught:
        figure = draw(by_name("猫", "犬 and 猫", "é"))
    assert [warning.filename for warning in caught] == [__file__]
    for kind in ("png", "pdf"):
        figure.savefig(io.BytesIO(), format=kind)  # any other warning is an error


def test_a_second_font_supplies_a_glyph():
    with mpl.rc_context({"font.family": "STIXGeneral"}), pytest.warns(UserWarning, match="'Ա'"):
        plot.lines(by_name("Ա", "b"))
    with mpl.rc_context({"font.family": ["STIXGeneral", "DejaVu Sans"]}):
        assert legend(plot.lines(by_name("Ա", "b")).axes[0]) == ["Ա", "b"]


def test_names_are_never_run_as_tex():
    with mpl.rc_context({"text.usetex": True}):
        texts = plot.lines(by_name("plain", "\\oops")).axes[0].get_legend().get_texts()
    assert [text.get_usetex() for text in texts] == [True, False]


@pytest.mark.parametrize(
    ("folder", "names"),
    [
        ("plain", "interval"),
        ("labelled", "interval mass bound fitting regions"),
        ("noise", "noise rate"),
        ("quantify", "interval closing width partition"),
        ("more/polytope", "interval"),
        ("more/rates", "interval"),
        ("more/stratified", "strata plan"),
        ("more/compared", "interval"),
        ("more/tolerance", "tolerance"),
    ],
)
def test_every_kind_of_certificate_draws_in_the_given_axes_alone(folder, names):
    certificate = pacjax.load_certificate(SAVED / folder)
    assert [*plot.captions(certificate)] == names.split()
    for name in names.split():
        figure = Figure()
        axes = figure.subplots()
        assert plot.certificate(certificate, name, ax=axes) is figure
        assert axes.has_data()
        assert (figure.axes, figure.legends) == ([axes], [])


def test_a_certificates_figure_shows_its_bound():
    certificate = pacjax.load_certificate(SAVED / "plain")
    bar = plot.certificate(certificate).axes[0].lines[0]
    assert [*bar.get_xdata()] == [0, certificate.risk_upper]
    with pytest.raises(ValueError, match="no figure 'regions'; it has interval"):
        plot.certificate(certificate, "regions")

    certificate = pacjax.load_certificate(SAVED / "more/tolerance")
    (line,) = plot.certificate(dataclasses.replace(certificate, levels=())).axes[0].lines
    assert line.get_xdata()[-1] == max(certificate.scales)
