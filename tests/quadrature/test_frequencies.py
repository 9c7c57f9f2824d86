import numpy as np
import pytest

from gpflow_nnfeatures.quadrature.frequencies import columnwise_frequencies


def test_the_top_frequency_is_a_quarter_turn_in_a_typical_gap_in_any_units():
    days = np.arange(36_500) % 365.0
    uniform = np.random.default_rng(0).uniform(size=len(days))
    frequencies = columnwise_frequencies(np.c_[days, 7 + 1e-6 * days, uniform], 8)
    np.testing.assert_allclose(frequencies[:, 0], np.geomspace(1, np.pi / 2 * days.std(), 8))
    np.testing.assert_allclose(frequencies[:, 1], frequencies[:, 0], rtol=1e-6)
    assert frequencies[-1, 2] / 12**-0.5 * 500 / len(days) == pytest.approx(np.pi / 2, rel=0.05)
