"""The context in which linear solvers give the same bytes at any thread count."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from synth.core import lazy


@cache
def _get_solver_controller() -> Any:
    import_module("scipy.linalg")  # its BLAS must be loaded before it can be limited
    return lazy.threadpoolctl.ThreadpoolController()


def use_deterministic_solvers() -> AbstractContextManager[Any]:
    """Limit the BLAS of numpy and scipy to one thread, since its rounding depends on the thread count."""
    return _get_solver_controller().limit(limits=1)


@contextmanager
def use_deterministic_estimators() -> Iterator[None]:
    """Limit scikit-learn's threads too, and accept an unconverged estimator, which validation scores."""
    category = lazy.sklearn.exceptions.ConvergenceWarning
    with lazy.threadpoolctl.threadpool_limits(1), warnings.catch_warnings(action="ignore", category=category):
        yield
