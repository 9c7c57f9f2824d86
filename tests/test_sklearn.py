import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_moons
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpflow_nnfeatures.quadrature import RULES, image_patches
from gpflow_nnfeatures.sklearn import QuadratureSampler

X = np.random.default_rng(0).uniform(size=(300, 4))


def rms(Z, K):
    return np.sqrt(np.mean((Z @ Z.T - K) ** 2))


@parametrize_with_checks(
    [QuadratureSampler(n_components=8), QuadratureSampler(n_components=8, subsets=[[0]])]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("rule", ["auto", *RULES])
def test_every_rule_approximates_the_rbf_kernel_on_new_rows(rule):
    sampler = QuadratureSampler(0.7, 200, rule, 0).fit(X[:200, :2])
    Z = sampler.transform(X[200:, :2])
    assert Z.shape == (100, 200) == (100, len(sampler.get_feature_names_out()))
    tolerance = {"auto": 1e-10, "dense": 1e-10, "equispaced": 1e-6, "reweighted": 1e-5}
    assert rms(Z, rbf_kernel(X[200:, :2], gamma=0.7)) < tolerance.get(rule, 0.05)


@pytest.mark.parametrize(
    ("seen", "gamma", "subsets"),
    [
        (X[:1, :2], 5.0, None),
        (X[:3, :2], 0.5, None),
        (X[:, :2], 0.7, None),
        (X[:, :2] * [0, 3], 0.5, None),
        (X[:10], 0.5, [[0, 1], [2, 3]]),
    ],
    ids=["one row", "three rows", "a small box", "a constant column", "subsets"],
)
def test_beyond_the_rows_seen_auto_is_about_as_good_as_random_features(seen, gamma, subsets):
    parts = subsets or [[0, 1]]
    sampler = QuadratureSampler(gamma, 200 * len(parts), random_state=0, subsets=subsets).fit(seen)
    rows = np.random.default_rng(1).normal(size=(300, seen.shape[1]))
    for fresh in (rows, 3 * rows, 20 * rows, rows + 4):
        K = sum(rbf_kernel(fresh[:, part], gamma=gamma) for part in parts)
        peer = RBFSampler(gamma=gamma, n_components=200, random_state=np.random.RandomState(0))
        random = np.hstack([peer.fit_transform(fresh[:, part]) for part in parts])
        Z = sampler.transform(fresh)
        assert rms(Z, K) < 1.6 * rms(random, K)
        assert np.abs(Z @ Z.T - K).max() < 0.6 * len(parts)
        np.testing.assert_allclose(
            sampler.transform(sparse.csr_array(fresh[:9])), Z[:9], atol=1e-12
        )


def test_masked_values_are_not_read():
    with pytest.raises(ValueError, match="NaN"):
        QuadratureSampler(n_components=8).fit(X).transform(np.ma.masked_less(X, 0.1))


def test_it_replaces_rbf_sampler_in_a_pipeline():
    points, labels = make_moons(600, noise=0.15, random_state=0)
    settings = RBFSampler(gamma=2.0, n_components=40, random_state=0).get_params()
    pipeline = make_pipeline(QuadratureSampler(**settings), RidgeClassifier(0.01))
    assert pipeline.fit(points[:400], labels[:400]).score(points[400:], labels[400:]) > 0.97


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_subsets_of_mixed_width_give_the_anova_kernel(container):
    subsets = [[0, 1], [3], [1, 2]]
    sampler = QuadratureSampler(0.5, 301, random_state=0, subsets=subsets)
    Z = sampler.fit_transform(container(X))
    assert rms(Z, sum(rbf_kernel(X[:, s], gamma=0.5) for s in subsets)) < 1e-9


def test_reweighting_beats_random_features_threefold_on_patches_of_digits():
    digits, patches = load_digits().data / 16, image_patches((8, 8), 3)
    train, test = digits[:1200], digits[1200:1400]
    K = sum(rbf_kernel(test[:, patch], gamma=1 / 18) for patch in patches)
    ours = QuadratureSampler(1 / 18, 60 * 36, "reweighted", 0, subsets=patches).fit(train)
    # The baseline draws anew for each patch, so that its errors average out.
    angles = np.einsum(
        "nsw,swf->nsf", test[:, patches], np.random.default_rng(0).normal(size=(36, 9, 30)) / 3
    )
    random = np.hstack([np.cos(angles), np.sin(angles)]).reshape(200, -1) / np.sqrt(30)
    assert 3 * rms(ours.transform(test), K) < rms(random, K)


def test_the_default_rule_keeps_interactions_between_pixels():
    # At this size a sparse grid has the least kernel error, is additive, and gets 5% wrong.
    digits, labels = load_digits(return_X_y=True)
    sampler = QuadratureSampler(1 / 18, 30 * 36, random_state=0, subsets=image_patches((8, 8), 3))
    pipeline = make_pipeline(sampler, RidgeClassifier(1e-2)).fit(digits[::2] / 16, labels[::2])
    assert pipeline.score(digits[1::2] / 16, labels[1::2]) > 0.975


@pytest.mark.parametrize("container", [pd.DataFrame, np.ndarray.tolist, sparse.csr_array, np.int8])
def test_containers_give_the_clean_result(container):
    counts = np.round(5 * X)
    sampler = QuadratureSampler("scale", 30, random_state=0)
    np.testing.assert_allclose(
        clone(sampler).fit_transform(container(counts)), sampler.fit_transform(counts), atol=1e-8
    )


def test_gamma_scale_means_what_it_does_in_scikit_learn():
    Z = QuadratureSampler("scale", 200, random_state=0).fit_transform(X[:, :2])
    assert rms(Z, rbf_kernel(X[:, :2], gamma=1 / (2 * X[:, :2].var()))) < 1e-5


def test_wide_sparse_data_is_not_made_dense_to_transform():
    words = sparse.random(60, 5000, 0.002, "csr", random_state=0)
    sampler = QuadratureSampler(0.1, 400, random_state=0).fit(words)
    assert sampler.rules_[0].name == "orthogonal"
    assert rms(sampler.transform(words), rbf_kernel(words, gamma=0.1)) < 0.06


def test_gamma_zero_is_the_constant_kernel():
    assert rms(QuadratureSampler(0.0, 10, random_state=0).fit_transform(X), 1.0) < 1e-12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gamma": -1}, "gamma must be"),
        ({"gamma": "auto"}, "gamma must be"),
        ({"n_components": 0}, "n_components must be"),
        ({"rule": "best"}, "rule must be"),
        ({"rule": "dense", "n_components": 10}, "16 features"),
        ({"subsets": [[0], []]}, "Subset 1"),
        ({"subsets": [[4]]}, "out of range"),
        ({"subsets": [[0], [1]], "n_components": 3}, "Ask for 4"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        QuadratureSampler(**settings).fit(X)
