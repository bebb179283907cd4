"""Exact, streaming PCA of matrices larger than memory."""

from typing import TYPE_CHECKING, Any

from eigenstream._native import __version__

if TYPE_CHECKING:
    from eigenstream._estimator import PCA, IncrementalPCA
    from eigenstream._grouped import GroupedPCA

__all__ = ["PCA", "GroupedPCA", "IncrementalPCA", "__version__"]


def __getattr__(name: str) -> Any:
    # Importing scikit-learn takes a second, which the command and Spark's executors don't need.
    if name in __all__:
        from eigenstream import _estimator, _grouped

        return getattr(_grouped if name == "GroupedPCA" else _estimator, name)
    raise AttributeError(f"module 'eigenstream' has no attribute '{name}'")
