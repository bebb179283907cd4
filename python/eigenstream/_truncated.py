"""The truncated SVD, under scikit-learn's name for it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from eigenstream._estimator import PCA, ParameterError
from eigenstream._inputs import require_rereadable


class TruncatedSVD(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The exact leading singular vectors of anything that `PCA` takes, without centring.

    The parameters and attributes are scikit-learn's. Those from `algorithm` to `random_state` only steer its
    approximations, and have no effect. `pca_` is the fitted `PCA`, which can be saved.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
        memory: int | str | None = None,
        threads: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.memory = memory
        self.threads = threads
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def fit(self, X: Any, y: object = None) -> Self:
        if self.algorithm not in ("arpack", "randomized"):
            raise ParameterError(f"algorithm must be 'arpack' or 'randomized', and is {self.algorithm!r}")
        if not isinstance(self.n_components, int | np.integer) or self.n_components < 1:
            raise ParameterError(f"n_components must be a count from 1 up, and is {self.n_components!r}")
        how = {"tol": self.tol, "memory": self.memory, "threads": self.threads, "options": self.options}
        pca = PCA(self.n_components, center=False).set_params(**how).fit(X)
        self.pca_ = pca.set_output(transform="default")
        self.n_features_in_ = pca.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(pca, "feature_names_in_"):
            self.feature_names_in_ = pca.feature_names_in_
        self.components_ = np.array(pca.components_)
        self.singular_values_ = pca.singular_values_

        # scikit-learn gives the variances of the scores about their means, divided by n.
        fit = pca._fitted
        means, deviations = np.asarray(fit.model.feature_statistics()).reshape(-1, 2).T / pca.scale_
        components = np.asarray(fit.model.tensors()[0]).reshape(len(self.components_), -1)
        by_rows = 1 - 1 / pca.n_samples_
        variances = np.maximum(
            np.array(fit.facts["explained_variance"]) * by_rows - (components @ means) ** 2, 0
        )
        total = (deviations**2).sum() * by_rows
        self.explained_variance_ = fit.floats(variances)
        self.explained_variance_ratio_ = fit.floats(variances / total if total else 0 * variances)
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.pca_.transform(X)

    def fit_transform(self, X: Any, y: object = None) -> Any:
        require_rereadable(X)
        return self.fit(X).pca_.transform(X)

    def inverse_transform(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.pca_.inverse_transform(X)
