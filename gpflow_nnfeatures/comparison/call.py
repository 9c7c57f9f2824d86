"""`compare`: one call that says which family of features suits a data set."""

from collections.abc import Sequence
from typing import Any

import gpflow
import tensorflow as tf
from check_shapes import disable_check_shapes
from gpflow.kernels import Kernel
from gpflow.likelihoods import Likelihood
from tqdm import tqdm

from ..inducing_variables.base import MAX_FEATURES
from ..inputs import Seed, check_count
from ..training import fit, history
from ..training.checks import check_seconds
from .families import FAMILIES
from .problem import Problem
from .result import Comparison, scores_of


def compare(
    data: Any,
    *,
    test: Any = None,
    num_inducing: int = 128,
    seconds: float = 10,
    seed: Seed = 0,
    likelihood: Likelihood | None = None,
    kernel: Kernel | None = None,
    families: Sequence[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Train each family of features on your data for the same time, and score it on test rows.

        result = nnf.compare((X, Y))
        print(result)
        mean, variance = result.models["cos prior"].predict_y(X_new)

    Five families approximate a fixed prior: "points", "neurons" (pools of two), "relu" (ridge
    neurons, which are polynomials fitted to a ReLU), "quadrature" and "harmonics". Three learn the
    prior itself: "relu prior" and "cos prior", which are `NeuronKernel`s, and "deep". Each is an
    SVGP that `fit` trains. A family that cannot serve is listed with the reason.

    :param data: a pair (X, Y) of arrays or DataFrames, in any units. A DataFrame with text or
        missing values is read as the estimators read it, which needs the `sklearn` extra.
    :param test: another such pair. If left out, a random fifth of `data`, up to 10,000 rows.
    :param num_inducing: M. "deep" takes at most 32.
    :param seconds: for each family, to make its features and to train.
    :param seed: of the test rows, the starts and the batches.
    :param likelihood: any of GPflow's, which is copied for each family. Gaussian if left out.
        Labels may be words, which are numbered in sorted order.
    :param kernel: your own, which is copied for each of the five. If left out, each gets one that
        suits it. It sees X's own units if anything in it may be in those, such as a period or a
        lengthscale other than 1, and otherwise standardised columns.
    :param families: the names of those to train. All if left out.
    :param progress: whether to show a progress bar.
    :return: a `Comparison`, which prints as a table, holds the models, and has a `plot`.
    """
    names = [families] if isinstance(families, str) else FAMILIES if families is None else families
    if not names or not set(names) <= set(FAMILIES):
        raise ValueError(f"Choose families from {list(FAMILIES)}, not {families!r}.")
    for name, value, kind in (("kernel", kernel, Kernel), ("likelihood", likelihood, Likelihood)):
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be an instance of GPflow's {kind.__name__}: {value!r}.")
    check_count(num_inducing, "num_inducing", 1, MAX_FEATURES)
    check_seconds(seconds)
    problem = Problem(data, test, likelihood, kernel, seed)
    result = Comparison(
        f"{len(problem.train[1]):,} training rows and {len(problem.test[1]):,} test rows. X is "
        + ("standardised." if problem.is_standardised else "in its own units, as the kernel is.")
    )
    bar = tqdm(dict.fromkeys(names), "compare", disable=not progress, leave=False, unit="family")
    with disable_check_shapes():
        for name in bar:
            bar.set_postfix_str(name)
            try:
                _train(result, name, problem, kernel, num_inducing, seconds, seed)
            except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
                result.skipped[name] = getattr(error, "message", str(error))
    return result


def _train(
    result: Comparison, name: str, problem: Problem, own: Any, size: int, seconds: float, seed: Seed
) -> None:
    start, family, X = history.clock(), FAMILIES[name], problem.train[0]
    if own is None or family.is_learned:
        kernel = family.kernel(X, size, seed)
    else:
        kernel = gpflow.utilities.deepcopy(own)
    model = problem.model(kernel, family.features(X, kernel, size, seed=seed))
    left = max(seconds - (history.clock() - start), seconds / 2)
    record = fit(model, problem.train, seconds=left, seed=seed, progress=False)
    spent = history.clock() - start
    result.scores[name] = {
        "M": int(model.inducing_variable.num_inducing),
        **scores_of(model, problem),
        "ELBO/row": record.final_elbo / len(X),
        "seconds": spent,
    }
    result.models[name], result.histories[name] = problem.readable(model), record
