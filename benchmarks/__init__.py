"""Benchmarks. Run each as `python -m benchmarks.NAME`.

They use one thread and count CPU seconds (`time.process_time`), so that a ratio to a peer holds on
a busy machine. Set BENCHMARK_THREADS for more.
"""

import os

THREADS = os.environ.get("BENCHMARK_THREADS", "1")
for variable in (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
):
    os.environ[variable] = THREADS
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
