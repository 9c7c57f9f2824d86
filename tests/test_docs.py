"""The code in the README and the docs runs, and their links lead somewhere."""

import ast
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# A module imports only from its own layer and those before it.
LAYERS = [
    "inputs duplicates tensors parameters batches threads",
    "polynomials",
    "quadrature",
    "activations",
    "kernels",
    "expansions",
    "inducing_variables",
    "plugin likelihoods models",
    "training draws",
    "networks streaming sklearn gpflux trieste",
    "inspection",
    "diagnostics plotting old_pickles",
    "comparison",
    "__init__",
]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.fixture
def reduced(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")  # For GPflow's `reduce_in_tests`.
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_page_runs(page, reduced, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_of(page))
    assert "nnf" in script.read_text()
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_imports_run_one_way():
    level = {name: i for i, layer in enumerate(LAYERS) for name in layer.split()}
    package = ROOT / "gpflow_nnfeatures"
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                for name in names:
                    assert level[name.split(".")[0]] <= level[parts[0]], f"{path} imports {name}"


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=name_of)
def test_benchmarks_import_only_what_the_package_has(script):
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("gpflow_nnfeatures"):
            names = [alias.name for alias in node.names]
            module = __import__(node.module, fromlist=names)
            assert [name for name in names if not hasattr(module, name)] == []
