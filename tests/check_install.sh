#!/usr/bin/env bash
# Install the wheel, or this repository by its git URL, into a clean environment outside the
# checkout, and train a model there without any extra.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

case "${1:-}" in
  wheel)
    "$root/.venv/bin/python" -m build --outdir dist "$root" >build.log 2>&1 || { cat build.log; exit 1; }
    source=$(echo dist/*.whl)
    ;;
  git) source="git+file://$root" ;;
  *) echo "usage: $0 wheel|git" >&2; exit 2 ;;
esac

"${PYTHON:-$root/.venv/bin/python}" -m venv env
env/bin/python -m pip install --quiet --no-compile "$source"
TF_CPP_MIN_LOG_LEVEL=2 env/bin/python - <<'PYTHON'
import importlib.resources
import importlib.util

import gpflow
import numpy as np

import gpflow_nnfeatures as nnf

assert (importlib.resources.files(nnf) / "py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["sklearn", "matplotlib", "dask", "gpflux", "pandas"]))

X = np.random.default_rng(0).standard_normal((200, 2))
Y = np.sin(X[:, :1]) * X[:, 1:]
kernel = nnf.kernels.NTK(input_dim=2)
features = nnf.NeuronFeatures.from_data(X, kernel, num_inducing=20, seed=0)
model = gpflow.models.SVGP(kernel, gpflow.likelihoods.Gaussian(), features, num_data=len(X))
nnf.fit(model, (X, Y))
error = np.std(model.predict_f(X)[0] - Y)
assert error < 0.25 * Y.std(), error
print(f"The installed package trains: RMSE {error:.3f}")
PYTHON
