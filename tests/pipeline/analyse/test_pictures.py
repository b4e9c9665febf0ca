from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from PIL import Image, ImageSequence

from pipeline.analyse import plot, series_plot
from pipeline.analyse.drawing import ColourScale
from tests.support.archive import CITY, EDGE, HOSTILE, TOWN, maps_of, stacked
from tests.support.service import command, rows


@pytest.fixture
def drawn(archive, tmp_path, monkeypatch):
    """Runs `plot`, and gives the figure that it saved."""
    figures, save = [], plot.save

    def keeping(figure, *arguments, **options):
        figures.append(figure)
        save(figure, *arguments, **options)

    def run(period, *options):
        command(archive.path, "plot", period, tmp_path / "out.png", *options)
        return figures[-1]

    for module in (plot, series_plot):
        monkeypatch.setattr(module, "save", keeping)
    return run


def test_a_mean_with_a_fixed_scale_and_outlines(drawn):
    figure = drawn("2019-10", "--scale", 1, 4, "--outlines")
    mean, _, measured = (axes.images[0] for axes in figure.axes[:3])
    np.testing.assert_allclose(mean.get_array(), stacked("2019-10").mean(0) / 1e15, 1e-5)
    np.testing.assert_allclose(
        measured.get_array(), 100 * stacked("2019-10", "observed").sum(0) / 31, 1e-5
    )
    assert mean.get_clim() == (1, 4)
    assert len(figure.axes[0].collections[-1].get_segments()) == 4
    assert figure.get_suptitle().startswith("October 2019: TROPOMI")


def test_an_anomaly_is_centred_on_zero(drawn):
    image = drawn("2019-10", "--against", "2018-10").axes[0].images[0]
    expected = (stacked("2019-10").mean(0) - stacked("2018-10").mean(0)) / 1e15
    np.testing.assert_allclose(image.get_array(), expected, atol=1e-5)
    assert image.get_clim()[0] == -image.get_clim()[1]


def test_a_day_cropped_to_a_zone_whose_name_stays_text(drawn):
    axes = drawn("2019-10-01", "--zone", HOSTILE).axes[1]
    assert axes.images[0].get_extent() == pytest.approx([-8, -7, 33, 34], abs=0.11)
    height, width = axes.images[0].get_array().shape
    expected = maps_of(date(2019, 10, 1)).no2[-height:, :width]
    np.testing.assert_allclose(axes.images[0].get_array(), expected / 1e15, 1e-6)
    assert [each.get_text() for each in axes.texts] == [HOSTILE]


def test_an_unknown_zone_is_refused_with_a_suggestion(archive, tmp_path):
    result = command(archive.path, "plot", "2019", tmp_path / "a.png", "--zone", "Sale", expect=1)
    assert "no zone named 'Sale'; is 'Salé' meant?" in result.stderr


@given(st.floats(1e11, 1e17), st.floats(1, 3), st.integers(1, 10_000))
def test_the_sigma_scale_holds_the_values_however_few_and_small(level, spread, count):
    sigma = np.full(10_000, np.nan, "f4")
    sigma[:count] = np.linspace(level, level * spread, count)
    scale, middle = ColourScale.of_sigma(sigma), np.nanmedian(sigma) / 1e15
    assert 0.4 * level / 1e15 < scale.low <= middle <= scale.high < 5 * level / 1e15
    assert scale.low < scale.high


def test_a_series_shows_sqls_values_their_interval_and_the_measured_days(drawn, archive):
    town, edge = drawn("2019-10", "--series", "--zone", TOWN, "--zone", EDGE).axes
    query = "select no2, sigma from no2.zone_days where name = :name and day::text ~ '^2019-10'"
    no2, sigma = np.array(rows(archive, query, name=TOWN), float).T / 1e15
    line, measured, filled = town.lines
    np.testing.assert_allclose(line.get_ydata(), no2, 1e-6)
    assert [str(x) for x in filled.get_xdata()] == ["2019-10-15", "2019-10-16"]
    assert np.isfinite(measured.get_ydata()).sum() == 28
    top = max(path.vertices[:, 1].max() for path in town.collections[0].get_paths())
    assert top == pytest.approx(np.nanmax(no2 + 1.96 * sigma))
    assert "20% of it is on the map" in edge.get_title("left")


def test_an_animation_has_one_scale_and_marks_filled_cells(archive, tmp_path):
    path = tmp_path / "out.gif"
    command(archive.path, "plot", "2019-10-14..2019-10-21", path, "--scale", 0, 10)
    with Image.open(path) as gif:
        frames = [np.array(each.convert("RGB"), int) for each in ImageSequence.Iterator(gif)]
    assert len(frames) == 8
    # The day with no map is grey, which shows where the map lies in the picture.
    is_map = (frames[6] == 181).all(-1)
    (top, *_, bottom), (left, *_, right) = (np.flatnonzero(is_map.sum(x) > 100) for x in (1, 0))
    height, width = (bottom - top + 1) / 20, (right - left + 1) / 24

    def middle_of_cell(frame, row, column):
        y, x = round(top + (row + 0.5) * height), round(left + (column + 0.5) * width)
        return frame[y - 3 : y + 4, x - 3 : x + 4].reshape(-1, 3)

    for number in (0, 1, 7):
        maps = maps_of(date(2019, 10, 14 + number))
        for cell in zip(range(14, 19), range(15, 20), strict=True):
            pixels = middle_of_cell(frames[number], *cell)
            expected = colormaps["YlOrRd"](maps.no2[cell] / 1e16, bytes=True)[:3]
            np.testing.assert_allclose(np.median(pixels, 0), expected, atol=4)
            assert (len(np.unique(pixels, axis=0)) == 1) == maps.observed[cell]
    assert np.ptp(middle_of_cell(frames[1], 3, 12)[:, 0]) > 50


def test_an_animation_has_a_limit(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.analyse.animation.MOST_FRAMES", 100)
    result = command(archive.path, "plot", "2019", tmp_path / "a.gif", "--zone", CITY, expect=1)
    assert "at most 100 days" in result.stderr
