"""Find the methods of a kernel that a user has overridden.

Most features are derived from a kernel's type. A subclass, or a method set on an instance, may
compute anything, and the ELBO would then be no bound.
"""

import sys
from collections.abc import Collection
from typing import Any

from gpflow.kernels import Kernel

from ..tensors import do_not_convert

_LIBRARIES = {"abc", "builtins", "gpflow", "gpflow_nnfeatures", "gpflux", "tensorflow"}


@do_not_convert
def require_unchanged(kernel: Kernel, hooks: Collection[str] = ()) -> None:
    """Raise a TypeError if the kernel overrides anything but abstract methods and these `hooks`."""
    base: Any = next(cls for cls in type(kernel).__mro__ if not _is_users(cls))
    if names := [n for n in changes(kernel) if n not in {*hooks, *base.__abstractmethods__}]:
        raise TypeError(
            f"{type(kernel).__name__} redefines {', '.join(names)}. These features rely on the "
            f"formula of {base.__name__}, so they give no bound with it. Use NeuronFeatures with "
            "its default activation and no max_degree, or InducingPoints."
        )


def _is_users(code: Any) -> bool:
    """Whether a class or a function is defined outside the libraries."""
    module = str(getattr(code, "__module__", None))
    name = getattr(code, "__name__", type(code).__name__)
    # A class that `type` makes claims the module of its metaclass.
    return module.partition(".")[0] not in _LIBRARIES or not hasattr(sys.modules[module], name)


def changes(kernel: Kernel) -> list[str]:
    """The names that a user's code has redefined. `tau` counts, though no base class defines it."""
    classes = type(kernel).__mro__
    own = [cls for cls in classes if _is_users(cls)]
    names = {name for cls in own for name in vars(cls)}
    for name, value in vars(kernel).items():
        if callable(value) and (
            hasattr(type(kernel), name) or _is_users(getattr(value, "func", value))
        ):
            names.add(name)
    inherited = {"tau"}.union(*(vars(cls) for cls in classes if cls not in own)) if names else ()
    redefined = [
        name
        for name in sorted(names.intersection(inherited) - {"_abc_impl"})
        if not name.startswith("__") or name in ("__call__", "__getattribute__")
    ]
    is_mixed = any(sum(issubclass(base, Kernel) for base in cls.__bases__) > 1 for cls in own)
    return redefined + ["its base classes"] * is_mixed
