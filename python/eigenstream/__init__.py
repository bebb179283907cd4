"""Exact, streaming PCA of matrices larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eigenstream._native import __version__

if TYPE_CHECKING:
    from eigenstream._estimator import PCA, IncrementalPCA
    from eigenstream._grouped import GroupedPCA
    from eigenstream._options import FaultyBatchError
    from eigenstream._truncated import TruncatedSVD

__all__ = ["PCA", "FaultyBatchError", "GroupedPCA", "IncrementalPCA", "TruncatedSVD", "__version__"]
_MODULES = {"FaultyBatchError": "_options", "GroupedPCA": "_grouped", "TruncatedSVD": "_truncated"}


def __getattr__(name: str) -> Any:
    # Importing scikit-learn takes a second, which the command and Spark's executors don't need.
    if name in __all__:
        return getattr(import_module(f"eigenstream.{_MODULES.get(name, '_estimator')}"), name)
    raise AttributeError(f"module 'eigenstream' has no attribute '{name}'")
