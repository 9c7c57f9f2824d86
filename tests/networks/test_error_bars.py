import functools
import pickle

import gpflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from gpflow_nnfeatures.networks import from_network
from tests.networks.examples import (
    TEST,
    TRAIN,
    VALIDATION,
    arrays_of,
    classifier,
    draw,
    fit,
    forward,
    noise_sd,
    random_arrays,
    regressor,
    trained,
)

X_NEW = 1.5 * TEST[0][:12]


@functools.cache
def regression_model():
    return from_network(trained(), TRAIN, VALIDATION)


@functools.cache
def classification_model():
    X, labels = TRAIN[0][:60], np.digitize(TRAIN[1][:60], [-0.5, 0.5])
    return from_network(fit(classifier(), X, labels), (X, labels))


def variance(model, X=X_NEW):
    return model.predict_y(X)[1].numpy()


def coverage(model, X, Y):
    mean, var = model.predict_y(X)
    return np.mean((np.reshape(Y, mean.shape) - mean) ** 2 < 1.96**2 * var, 0)


def test_an_svgp_predicts_what_the_network_does():
    model = regression_model()
    assert isinstance(model, gpflow.models.SVGP)
    np.testing.assert_allclose(
        model.predict_f(X_NEW)[0][:, 0], trained().predict(X_NEW), atol=1e-12
    )


def test_the_variance_is_calibrated_and_follows_the_noise():
    assert 0.93 < coverage(regression_model(), *TEST) < 0.97
    sd = np.sqrt(variance(regression_model(), TEST[0])[:, 0])
    assert np.corrcoef(sd, noise_sd(TEST[0]))[0, 1] > 0.7


def test_epistemic_variance_grows_away_from_the_data_and_noise_does_not():
    model, far = regression_model(), 30 * X_NEW
    assert np.min(model.predict_f(far)[1]) > 10 * np.mean(model.predict_f(TEST[0])[1])
    noise = model.likelihood.variance
    assert np.max(noise(far)) < 1.5 * np.max(noise(TRAIN[0]))


def test_the_epistemic_variance_is_an_exact_gp_posterior_and_the_elbo_a_bound():
    model, (X, y) = regression_model(), TRAIN
    shrinkage = model.q_sqrt.numpy()[-1, 0] ** 2
    noise = float(model.kernel.variance * model.kernel.power[-1]) * shrinkage / (1 - shrinkage)
    likelihood = gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0)
    exact = gpflow.models.GPR((X, y[:, None]), model.kernel, likelihood=likelihood)
    ours, expected = (m.predict_f(X_NEW, full_cov=True)[1] for m in (model, exact))
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-9)
    exact = gpflow.models.GPR(
        (X, y[:, None]), model.kernel, model.mean_function, likelihood=model.likelihood
    )
    assert model.elbo((X, y[:, None])) < exact.log_marginal_likelihood()


def test_an_overfitted_network_is_not_trusted():
    X, y = draw(100, 3)
    mlp = fit(regressor((40,), max_iter=600), X, y)
    train_error, test_error = (np.mean((mlp.predict(X) - y) ** 2) for X, y in [(X, y), TEST])
    assert test_error > 10 * train_error
    assert 0.88 < coverage(from_network(mlp, (X, y)), *TEST) < 0.995


def test_a_small_first_layer_does_not_hide_what_later_ones_memorised():
    def covered(X, y):
        mlp = fit(regressor((40,), max_iter=600), X, y)
        arrays = [np.eye(3), np.zeros(3), *arrays_of(mlp)]
        return coverage(from_network(arrays, (X, y), activation=["identity", "relu"]), *TEST)

    # Where one overfitted network ends depends on the version of its optimizer.
    found = [covered(*draw(100, seed)) for seed in range(3, 8)]
    assert 0.88 < np.mean(found) < 0.995


def test_many_rows_without_validation_are_calibrated():
    assert 0.93 < coverage(from_network(trained(), draw(2500, 4)), *TEST) < 0.97


@pytest.mark.parametrize("validate", [True, False])
def test_units_do_not_matter(validate):
    scale, shift = np.array([1e-3, -2.0, 1e4]), np.array([5.0, -100.0, 3e4])
    W1, b1, W2, b2 = arrays_of(trained())
    moved = [W1 / scale[:, None], b1 - shift / scale @ W1, 1e-5 * W2, 1e-5 * b2]
    data = [TRAIN, VALIDATION][: 1 + validate]
    model = from_network(
        moved, *[(X * scale + shift, 1e-5 * y) for X, y in data], activation="relu"
    )
    expected = variance(from_network(trained(), *data))
    np.testing.assert_allclose(1e10 * variance(model, X_NEW * scale + shift), expected, rtol=1e-6)


def test_dead_and_duplicated_units_and_constant_columns_do_no_harm():
    W1, b1, W2, b2 = arrays_of(trained())
    W1 = np.r_[np.c_[W1, W1, np.zeros((3, 2))], np.zeros((1, 26))]
    padded = [W1, np.r_[b1, b1, -1, 0], np.r_[W2 / 2, W2 / 2, [[1], [0]]], b2]
    train, validation, test = [(np.c_[X, np.ones(len(X))], y) for X, y in (TRAIN, VALIDATION, TEST)]
    model = from_network(padded, train, validation, activation="relu")
    ratio = variance(model, test[0]) / variance(regression_model(), TEST[0])
    assert np.abs(np.log(ratio)).mean() < 0.05


@pytest.mark.parametrize("max_rank", [1500, 100])
def test_each_output_of_a_deep_network_gets_its_own_scale(max_rank):
    arrays, units = random_arrays([3, 16, 16, 2]), np.array([1e-4, 1e4])
    arrays[-2:] = arrays[-2] * units, arrays[-1] * units
    rng = np.random.default_rng(0)
    train, validation, test = [
        (X, forward(arrays, X) + rng.normal(0, [0.01, 0.1] * units, (len(X), 2)))
        for X, _ in (TRAIN, VALIDATION, TEST)
    ]
    model = from_network(arrays, train, validation, activation="tanh", max_rank=max_rank)
    assert model.inducing_variable.num_inducing == min(max_rank, 4 * 16 + 17 * 16 + 17)
    np.testing.assert_allclose(coverage(model, *test), 0.95, atol=0.025)
    assert np.min(model.predict_f(test[0])[1]) > 0


@pytest.mark.parametrize("widths", [[3, 1], [3, 4, 1]])
def test_exact_fits_of_few_repeated_rows_stay_finite(widths):
    arrays, X = random_arrays(widths), np.repeat(TRAIN[0][:3], 2, 0)
    model = from_network(arrays, (X, forward(arrays, X)), activation=["tanh"] * (len(widths) - 2))
    assert np.all(np.isfinite(variance(model)) & (variance(model) > 0))


def test_tables_lists_and_float32_give_the_clean_result():
    X, y = np.round(8 * TRAIN[0][:60]).astype(int), TRAIN[1][:60].astype(np.float32)
    W1, *rest = arrays_of(trained())
    build = functools.partial(from_network, [W1 / 8, *rest], activation="relu")
    expected = variance(build((X.astype(float), y.astype(float)[:, None])))
    for data in [(pd.DataFrame(X), pd.Series(y)), (X.tolist(), y.tolist())]:
        np.testing.assert_allclose(variance(build(data)), expected, rtol=1e-9)


def test_unseen_digits_have_more_variance():
    X, digits = load_digits(return_X_y=True)
    labels = np.array(list("abcdefghij"))[digits]
    train = (np.arange(len(X)) % 3 == 1) & (digits < 7)
    mlp = fit(classifier((32,)), X[train] / 16, labels[train])
    model = from_network(mlp, (X[train] / 16, labels[train]))
    X, digits = X[2::3] / 16, digits[2::3]
    logits, epistemic = model.predict_f(X)
    np.testing.assert_allclose(softmax(logits, 1), mlp.predict_proba(X), atol=1e-12)
    assert roc_auc_score(digits >= 7, epistemic[:, 0]) > 0.95
    assert np.mean(np.argmax(model.predict_y(X)[0], 1)[digits < 7] == digits[digits < 7]) > 0.95


@pytest.mark.parametrize("multilabel", [False, True])
def test_sigmoid_outputs_lose_confidence_only_far_from_the_data(multilabel):
    X, X_held = TRAIN[0][:150], VALIDATION[0]
    columns = slice(2) if multilabel else 0
    mlp = fit(classifier(), X, X[:, columns] > 0)
    model = from_network(mlp, (X, X[:, columns] > 0), (X_held, X_held[:, columns] > 0))
    expected = mlp.predict_proba(TEST[0])[:, -1 - multilabel :]
    assert np.mean(np.abs(model.predict_y(TEST[0])[0] - expected)) < 0.03
    assert np.median(model.predict_f(30 * X_NEW)[1]) > 3 * np.median(model.predict_f(X_held)[1])


def test_bad_data_is_refused_with_the_cause():
    X, y = TRAIN
    frames = [(pd.DataFrame(X, columns=list(names)), y) for names in ("abc", "abd")]
    for arguments, message in [
        ([X], "pair"),
        ([(X, y[:-1])], "rows"),
        ([(X, np.c_[y, y])], "2 columns, but the network has 1"),
        ([(X, y * np.nan)], "NaN"),
        ([TRAIN, (X[:, :2], y)], "X of validation has 2 columns"),
        ([TRAIN, (X[:2], y[:2])], "at least 5"),
        (frames, "X of validation has the columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_network(trained(), *arguments)
    with pytest.raises(ValueError, match="at most 8192"):
        from_network(trained(), TRAIN, max_rank=10**5)
    with pytest.raises(ValueError, match="at most 128 outputs"):
        from_network(random_arrays([3, 129]), (X, np.zeros((len(X), 129))))
    with pytest.raises(ValueError, match="label 'c'"):
        from_network(fit(classifier(), X[:6], list("ababab")), (X[:6], list("ababac")))
    with pytest.raises(ValueError, match="labels or indicators"):
        from_network(random_arrays([3, 3]), (X, X), task="classification")
    with pytest.warns(UserWarning, match="scaled as in training"):
        from_network(trained(), (X[:50], y[:50] + 10))


@pytest.mark.slow
@pytest.mark.parametrize("build", [regression_model, classification_model])
def test_the_model_is_at_home_in_gpflow(build, tmp_path):
    model = build()

    def predict(model, X=X_NEW):
        is_gaussian = isinstance(model.likelihood, gpflow.likelihoods.Gaussian)
        return tf.concat([*model.predict_f(X), *(model.predict_y(X) if is_gaussian else [])], 1)

    def check(values):
        np.testing.assert_allclose(values, expected, rtol=1e-7)

    expected = predict(model)
    assert "kernel.basis" in gpflow.utilities.tabulate_module_summary(model)
    assert len(model.trainable_parameters) == 2
    check(predict(pickle.loads(pickle.dumps(model))))
    check(predict(gpflow.utilities.freeze(model)))
    np.testing.assert_allclose(model.posterior().predict_f(X_NEW), model.predict_f(X_NEW), 1e-6)

    blank = gpflow.utilities.deepcopy(model)
    for variable in blank.variables:
        variable.assign(tf.zeros_like(variable))
    tf.train.Checkpoint(blank).read(tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint")))
    check(predict(blank))
    gpflow.utilities.multiple_assign(blank, gpflow.utilities.parameter_dict(model))
    check(predict(blank))

    signature = [tf.TensorSpec([None, 3], tf.float64)]
    blank.serve = tf.function(lambda X: predict(blank, X), signature, autograph=False)
    tf.saved_model.save(blank, str(tmp_path / "saved"))
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    check(loaded.serve(X_NEW))
    check(tf.function(lambda X: predict(model, X), jit_compile=True, autograph=False)(X_NEW))

    batched = model.predict_f(X_NEW.reshape(2, 6, 3), full_cov=True)
    for ours, single in zip(batched, model.predict_f(X_NEW[6:], full_cov=True), strict=True):
        np.testing.assert_allclose(ours[1], single, rtol=1e-7, atol=1e-12)


def test_gradients_in_x_match_finite_differences():
    model, X = regression_model(), tf.constant(X_NEW)
    with tf.GradientTape() as tape:
        tape.watch(X)
        var = model.predict_y(X)[1]
    step = np.array([1e-5, 0, 0])
    expected = (variance(model, X_NEW + step) - variance(model, X_NEW - step)) / 2e-5
    np.testing.assert_allclose(tape.gradient(var, X)[:, :1], expected, rtol=1e-4, atol=1e-7)
