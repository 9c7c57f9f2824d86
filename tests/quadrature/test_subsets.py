import numpy as np
import pytest
from sklearn.feature_extraction.image import extract_patches_2d

from gpflow_nnfeatures import quadrature as q
from gpflow_nnfeatures.quadrature.subsets import share_budget


@pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
def test_patches_match_scikit_learn(shape):
    image = np.random.default_rng(0).normal(size=shape)
    ours = image.ravel()[np.array(q.image_patches(shape, (2, 3)))]
    np.testing.assert_array_equal(ours, extract_patches_2d(image, (2, 3)).reshape(20, -1))


def test_strides_and_channels():
    assert q.image_patches((3, 3), 1, stride=2) == ((0,), (2,), (6,), (8,))
    assert q.sliding_windows(6, 3, stride=2) == ((0, 1, 2), (2, 3, 4))
    assert q.sliding_windows(3, 2, channels=2) == ((0, 1, 2, 3), (2, 3, 4, 5))


def test_subsets_come_in_any_container():
    assert q.check_subsets([range(2), np.array([3]), {2}], 4) == ((0, 1), (3,), (2,))


@pytest.mark.parametrize(
    ("subsets", "message"),
    [
        ([], "at least one"),
        ([[0], []], "Subset 1.*non-empty"),
        ([0, 1], "Subset 0.*list of integers"),
        ([[0.5]], "integers"),
        ([[1, 1]], "twice"),
        ([[-1]], "out of range"),
        ([[0, 3]], "from 0 to 2"),
    ],
)
def test_bad_subsets_are_refused(subsets, message):
    with pytest.raises(ValueError, match=message):
        q.check_subsets(subsets, 3)


def test_a_patch_larger_than_the_image_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        q.image_patches((8, 8), 9)


def test_a_large_budget_is_shared_with_32_bit_integers_too():
    widths = np.array([784, 1], np.int32)
    assert share_budget(8192, widths, np.int32(3)).tolist() == [8188, 3]
