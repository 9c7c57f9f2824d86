"""Hold BLAS to one thread during a fit, also where several fits overlap."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  (Its BLAS must be loaded before the pools are listed.)
from threadpoolctl import ThreadpoolController

BLAS = ThreadpoolController().select(user_api="blas")
# The wheels of NumPy and SciPy each bring a BLAS, whose idle threads hinder the other's.
NUMPYS_BLAS = BLAS.select(
    filepath=[p["filepath"] for p in BLAS.info() if re.search(r"numpy.\.?(dy)?libs", p["filepath"])]
)

_lock, _limits, _users = threading.Lock(), ExitStack(), list[ThreadpoolController]()


@contextmanager
def one_thread(pools: ThreadpoolController) -> Iterator[None]:
    """Limits hold for the whole process, so the last fit to end undoes all of them, in reverse."""
    with _lock:
        _limits.enter_context(pools.limit(limits=1))
        _users.append(pools)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limits.close()
