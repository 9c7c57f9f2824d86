"""`fit`: one call that trains a stock GPflow model."""

from typing import Any

from check_shapes import disable_check_shapes
from gpflow.models import SVGP, GPModel

from ..inputs import Seed, check_count
from ..threads import BLAS, one_thread
from .checks import check_seconds, checked_rows, set_num_data, training_rows, warn_of_frozen_q
from .history import History, Log
from .run import Run


def fit(
    model: GPModel,
    data: Any = None,
    *,
    seconds: float | None = None,
    seed: Seed = 0,
    steps: int | None = None,
    batch_size: int | None = None,
    weights: Any = None,
    validation: Any = None,
    progress: bool = True,
) -> History:
    """Train a GPflow model in place. There are no rates to set, and it knows when to stop.

        features = nnf.NeuronFeatures.from_data(X, kernel, num_inducing=512, seed=0)
        model = gpflow.models.SVGP(kernel, likelihood, features)
        history = nnf.fit(model, (X, Y))
        mean, variance = model.predict_y(X_new)

    It maximises the ELBO plus the log of any priors, by natural gradients on q(u) and Adam on the
    other trainable Parameters. Gaussian regression on few rows takes L-BFGS instead. The large
    products run in float32 while that is accurate, and a last pass over all rows sets q(u) in
    float64.

    Bad steps are undone, and an interrupted call leaves the model at its last good step. A second
    call carries on. The model stays a stock one, so GPflow's own optimizers can carry on too.

    A kernel with network weights can overfit the ELBO. For one, about a tenth of the rows is held
    out, to stop the training and to set a Gaussian likelihood's variance. They then count in q(u).
    Under 1,000 rows, that variance is cross-validated, by four more runs within the same `seconds`.

    :param model: an SVGP or an SGPR, with any features or inducing points, and any kernel,
        likelihood and mean function. An SVGP's `num_data` is set to the number of rows. Other
        models that hold their data, such as GPR and VGP, train by L-BFGS on their own loss.
    :param data: for an SVGP, a pair (X, Y) of arrays or DataFrames, best standardised.
    :param seconds: a budget of wall-clock time for the whole call. Tracing takes about a second of
        it, and cannot be cut short. Without a budget, training goes on until it has converged.
    :param seed: of the batches. Without `seconds`, the same seed gives the same model.
    :param steps: a budget of steps, or of L-BFGS iterations. Unlike `seconds`, it gives the same
        model on any machine.
    :param batch_size: the rows of a step, in place of the number that suits the model.
    :param weights: for an SVGP, a factor on each row's log likelihood, [N]. A row of weight 2
        counts as two equal rows.
    :param validation: other rows, as (X, Y) or (X, Y, weights), which an SVGP or an SGPR with any
        kernel then uses as its held-out rows. They do not count in q(u).
    :param progress: whether to show a progress bar, once the call has taken three seconds.
    :return: the ELBO against time, and how the call ended.
    """
    if seconds is not None:
        check_seconds(seconds)
    for name, count in (("steps", steps), ("batch_size", batch_size)):
        if count is not None:
            check_count(count, name)
    log = Log(seconds, steps, progress)
    # Shape checks would double the time of tracing. BLAS threads would only wait on TensorFlow's.
    with log.bar, disable_check_shapes(), one_thread(BLAS):
        view, rows = training_rows(model, data, weights)
        if validation is not None:
            is_weighted = isinstance(validation, tuple | list) and len(validation) == 3
            pair, weights = (validation[:2], validation[2]) if is_weighted else (validation, None)
            validation = checked_rows(model, pair, weights, "validation")[1]
        run = Run(view, rows, validation, seed, log, batch_size)
        run.check_start()
        if isinstance(model, SVGP):
            warn_of_frozen_q(model)
            set_num_data(model, len(rows.X))
            view.num_data = model.num_data
        return log.history(run.train())
