"""GPyTorch's float32 SVGP with natural gradients, on a task that `fit_peers` has written to a file.

It prints its scores as JSON. It imports nothing of ours, so that TensorFlow stays out.
"""

import json
import sys
import time
from typing import Any

import gpytorch
import numpy as np
import torch

NATURAL_STEP = 0.1


class SVGP(gpytorch.models.ApproximateGP):
    def __init__(self, Z: Any, kernel_name: str) -> None:
        q = gpytorch.variational.NaturalVariationalDistribution(len(Z))
        super().__init__(gpytorch.variational.VariationalStrategy(self, Z, q))
        width = Z.shape[1]
        if kernel_name == "Matern32":
            shape = gpytorch.kernels.MaternKernel(1.5, ard_num_dims=width)
        else:
            shape = gpytorch.kernels.RBFKernel(ard_num_dims=width)
        shape.lengthscale = width**0.5
        self.mean, self.kernel = gpytorch.means.ZeroMean(), gpytorch.kernels.ScaleKernel(shape)
        self.kernel.outputscale = 1.0

    def forward(self, X: Any) -> Any:
        return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))


def main() -> None:
    task = np.load(sys.argv[1])
    torch.manual_seed(0)

    def rows(part: str) -> tuple[Any, Any]:
        X, y = task[f"X_{part}"], task[f"Y_{part}"][:, 0]
        return torch.tensor(X).float(), torch.tensor(y).float()

    (X, y), rate, batch = rows("train"), float(task["rate"]), int(task["batch"])
    model = SVGP(torch.tensor(task["Z"]).float(), str(task["kernel"]))
    likelihood = gpytorch.likelihoods.GaussianLikelihood()
    likelihood.noise = 0.1
    elbo = gpytorch.mlls.VariationalELBO(likelihood, model, len(X))
    natural = gpytorch.optim.NGD(model.variational_parameters(), len(X), NATURAL_STEP)
    adam = torch.optim.Adam([*model.hyperparameters(), *likelihood.parameters()], rate)

    def step(share: float) -> None:
        places = torch.randint(len(X), [batch])
        natural.zero_grad()
        adam.zero_grad()
        (-elbo(model(X[places]), y[places])).backward()
        for optimizer, size in ((natural, NATURAL_STEP), (adam, rate)):
            optimizer.param_groups[0]["lr"] = size * share
            optimizer.step()

    def nlpd(X: Any, y: Any) -> float:
        with torch.no_grad():
            parts = zip(X.split(1024), y.split(1024), strict=True)
            return -float(
                torch.cat([likelihood.log_marginal(b, model(a)) for a, b in parts]).mean()
            )

    step(1.0)
    results, spent, steps, times = [], 0.0, 0, task["times"]
    for limit in times:
        start = time.process_time() - spent
        while (spent := time.process_time() - start) < limit:
            step(min(2 - 2 * spent / times[-1], 1.0))
            steps += 1
        scores = {part: nlpd(*rows(part)) for part in ("validation", "test")}
        results.append({"seconds": spent, "steps": steps} | scores)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
