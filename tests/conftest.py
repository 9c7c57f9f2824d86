import os

import pytest

# Tests are small and run in parallel, where thread pools only get in each other's way.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture
def no_shape_checks():
    """GPflow's shape checks take a third of a small test's time. Enough other tests keep them."""
    from check_shapes import disable_check_shapes

    with disable_check_shapes():
        yield


@pytest.fixture
def seeded_keras():
    """Both versions of Keras draw their first weights from global generators."""
    import keras
    import tf_keras

    keras.utils.set_random_seed(0)
    tf_keras.utils.set_random_seed(0)
