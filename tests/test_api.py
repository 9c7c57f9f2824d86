"""Everything public is documented: what it is for, each argument, and its result."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import gpflow_nnfeatures as nnf
import gpflow_nnfeatures.sklearn
from gpflow_nnfeatures.diagnostics import Diagnosis
from gpflow_nnfeatures.kernels.fourier.basis import FourierBasis
from gpflow_nnfeatures.models import FittedSVGP
from gpflow_nnfeatures.networks.export import ExactNetwork, FeatureNetwork, NeuronNetwork
from gpflow_nnfeatures.networks.hidden_layer import ImportedLayer
from gpflow_nnfeatures.streaming.svgp.terms import TermPosterior

ROOT = Path(__file__).parents[1]
MODULES = [nnf, nnf.kernels, nnf.activations, nnf.quadrature, nnf.plotting, nnf.sklearn]
EXPORTED = {name: getattr(module, name) for module in MODULES for name in module.__all__}
RETURNED = [
    Diagnosis,
    ExactNetwork,
    FeatureNetwork,
    FittedSVGP,
    FourierBasis,
    ImportedLayer,
    NeuronNetwork,
    TermPosterior,
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(nnf.__name__)


def methods_of(cls):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = getattr(member, "fget", None) or getattr(cls, name, None)
        is_public = not name.startswith("_") or name == "__call__"
        if is_public and inspect.isroutine(member) and is_ours(member):
            yield name, member


def docstring_of(cls, name):
    """A method may inherit its docstring, but only from a class of ours."""
    members = (vars(base)[name] for base in cls.__mro__ if is_ours(base) and name in vars(base))
    return next((doc for member in members if (doc := member.__doc__)), "")


def faults(thing, docstring, has_result=False):
    parameters = inspect.signature(thing).parameters.values()
    names = [p.name for p in parameters if p.name != "self"]
    documented = re.findall(r":param (\w+): \S", docstring)
    if not docstring.partition(":param")[0].strip():
        yield "says nothing of its purpose"
    yield from (f"hides arguments in {p}" for p in parameters if str(p).startswith("*"))
    yield from (f"does not document {name}" for name in names if name not in documented)
    yield from (f"has no argument {name}" for name in documented if name not in names)
    if has_result and names and ":return: " not in docstring:
        yield "does not document its result"


def returns_something(function):
    return inspect.signature(function).return_annotation is not None


def all_faults(thing):
    if not inspect.isclass(thing):
        return list(faults(thing, thing.__doc__ or "", returns_something(thing)))
    has_constructor = is_ours(thing.__init__) or issubclass(thing, tuple)
    found = list(faults(thing if has_constructor else lambda: None, thing.__doc__ or ""))
    for name, method in methods_of(thing):
        own = faults(method, docstring_of(thing, name), returns_something(method))
        found += [f"{method.__qualname__} {fault}" for fault in own]
    return found


@pytest.mark.parametrize(
    "thing", [*filter(callable, EXPORTED.values()), *RETURNED], ids=lambda thing: thing.__name__
)
def test_purpose_arguments_and_result_are_documented(thing):
    assert all_faults(thing) == []


def test_each_kind_of_fault_is_found():
    def careless(X, **options) -> float:
        """:param Y: gone."""

    assert len(all_faults(careless)) == 6


def test_the_api_page_names_everything_public():
    named = set(
        re.findall(r"\w+", " ".join(re.findall("`.*?`", (ROOT / "docs/api.md").read_text())))
    )
    assert [name for name in EXPORTED if name not in named] == []


def test_every_module_has_a_docstring():
    paths = (ROOT / "gpflow_nnfeatures").rglob("*.py")
    assert [path for path in paths if not ast.get_docstring(ast.parse(path.read_text()))] == []
