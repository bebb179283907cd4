"""Exact, streaming PCA of matrices larger than memory."""

from typing import TYPE_CHECKING, Any

from eigenstream._native import __version__

if TYPE_CHECKING:
    from eigenstream._estimator import PCA, IncrementalPCA

__all__ = ["PCA", "IncrementalPCA", "__version__"]


def __getattr__(name: str) -> Any:
    # Importing scikit-learn takes a second, which the command and Spark's executors don't need.
    if name in __all__:
        from eigenstream import _estimator

        return getattr(_estimator, name)
    raise AttributeError(f"module 'eigenstream' has no attribute '{name}'")
