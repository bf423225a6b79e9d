"""What is drawn can be read."""

from pathlib import Path

import numpy as np

from driftwork.tasks import plotting


def test_a_logarithmic_axis_is_labelled_in_plain_numbers_and_a_lone_point_is_no_curve():
    (metrics := Path("metrics.csv")).write_text("step,loss,once\n1,100,5\n2,0.001,\n")
    (panel,) = (figure := plotting._curves(metrics)).axes
    figure.draw_without_rendering()
    labels = {label.get_text() for label in panel.get_yticklabels()}
    assert (panel.get_yscale(), {"0.1", "1"} & labels != set()) == ("log", True)


def test_the_range_of_a_constant_or_nearly_constant_column_has_room():
    assert plotting.bulk(np.full(100, 4.0)) == (2.0, 6.0)
    low, high = plotting.bulk(np.array([1.0] * 95 + [0.8] * 5))
    assert low < 0.8 and high > 1
