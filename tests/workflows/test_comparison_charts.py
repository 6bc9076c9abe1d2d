import io

import numpy as np
import pandas as pd
import pytest

from qnbmf.workflows.comparison.charts import Chart, chart_figure

ROWS = pd.DataFrame(
    [
        ("a", 20, 1.0),
        ("a", 20, 3.0),
        ("a", 10, 5.0),
        ("a", 10, 7.0),
        (r"$\nothing$", "", 4.0),
        (r"$\nothing$", "", 5.0),
    ],
    columns=["model", "rank", "score"],
).assign(seed=[0, 1] * 3)


def test_lines_are_means_in_the_order_of_the_axis_and_names_stay_text():
    figure = chart_figure(Chart("rank", ["score", "absent"], log="xy"), ROWS, ["rank"])
    (panel,) = figure.axes
    curve, level = panel.lines
    np.testing.assert_array_equal(curve.get_xydata(), [[10, 6], [20, 2]])
    assert list(level.get_ydata()) == [4.5, 4.5]
    figure.savefig(io.BytesIO())  # The name is no valid formula.


def test_bars_keep_the_values_of_other_axes_apart():
    figure = chart_figure(Chart("model", ["score"]), ROWS, ["rank"])
    (panel,) = figure.axes
    bars = {
        label.get_text(): bar.get_width() for label, bar in zip(panel.get_yticklabels(), panel.patches, strict=True)
    }
    assert bars == {"a (rank 20)": 2, "a (rank 10)": 6, r"$\nothing$": 4.5}
    figure.savefig(io.BytesIO())


@pytest.mark.parametrize(("deviation", "margin"), [(False, 12.7062), (True, 2**0.5)])
def test_a_band_is_students_interval_or_the_deviation_and_says_which(deviation, margin):
    figure = chart_figure(Chart("rank", ["score"], deviation=deviation), ROWS, ["rank"])
    corners = figure.axes[0].collections[0].get_paths()[0].vertices
    assert (corners[:, 1].min(), corners[:, 1].max()) == pytest.approx((2 - margin, 6 + margin), abs=1e-3)
    assert ("95%" in figure.legends[0].get_title().get_text()) != deviation


def test_what_was_not_solved_is_marked():
    times = {
        "train/record/tts99": [1, np.inf],
        "train/record/tts99_low": [0.5, 3],
        "train/record/tts99_high": [2, np.inf],
    }
    rows = pd.DataFrame({"model": "a", "rank": [8, 16], "seed": 0, "clock": "wall"} | times)
    figure = chart_figure(Chart("rank", ["train/record/tts99"], log="y"), rows, ["rank"])
    _, mark = figure.axes[0].lines
    assert (mark.get_marker(), list(mark.get_xdata())) == ("^", [16])
    assert "not solved" in figure.legends[0].get_texts()[-1].get_text()
    assert "wall clock" in figure.legends[0].get_title().get_text()
    bars = chart_figure(Chart("model", ["train/record/tts99"]), rows, ["rank"]).axes[0]
    assert {text.get_text() for text in bars.texts} >= {"1", "not solved"}
