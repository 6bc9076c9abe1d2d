import io

import numpy as np
import pandas as pd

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
)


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
    assert bars == {"a, rank 20": 2, "a, rank 10": 6, r"$\nothing$": 4.5}
    figure.savefig(io.BytesIO())
