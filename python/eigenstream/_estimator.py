"""The scikit-learn estimator."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from eigenstream import _native
from eigenstream._fitted import Fit, FittedAttributes, Floats
from eigenstream._flags import Flags, as_flags, parsed
from eigenstream._inputs import are_paths, from_array, is_one_shot, to_data

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None
SWITCHES = ("whiten", "standardize", "normalize", "normalize_output")
VALUES = (
    "missing",
    "columns",
    "exclude",
    "weights",
    "counts",
    "sample",
    "solver",
    "method",
    "passes",
    "confidence",
    "cache",
    "memory",
    "threads",
)


class PCA(FittedAttributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Exact PCA of arrays, sparse matrices, data frames, Arrow streams and files.

    `n_components` and `whiten` are scikit-learn's, and so are the attributes. `tol` is the error of
    the iterative route, where 0 stands for 1e-6, and an integer `random_state` seeds `sample`. The
    other parameters up to `batch_size` are accepted and have no effect. The rest are the flags of
    `eigenstream fit` of the same names, and `options` takes any other, as in `{"delimiter": ";"}`.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        batch_size: int | None = None,
        center: bool = True,
        standardize: bool = False,
        normalize: bool = False,
        normalize_output: bool = False,
        missing: str | None = None,
        columns: Names = None,
        exclude: Names = None,
        weights: str | int | None = None,
        counts: str | int | None = None,
        sample: int | None = None,
        solver: str = "auto",
        method: str | None = None,
        passes: int | None = None,
        confidence: float = 0.99,
        cache: Path | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.batch_size = batch_size
        self.center = center
        self.standardize = standardize
        self.normalize = normalize
        self.normalize_output = normalize_output
        self.missing = missing
        self.columns = columns
        self.exclude = exclude
        self.weights = weights
        self.counts = counts
        self.sample = sample
        self.solver = solver
        self.method = method
        self.passes = passes
        self.confidence = confidence
        self.cache = cache
        self.memory = memory
        self.threads = threads
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing in ("drop", "mean")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _flags(self) -> Flags:
        is_count = isinstance(self.n_components, Integral | str)
        return as_flags(
            {
                "components" if is_count else "variance": self.n_components,
                "tol": self.tol or None,
                "no_center": not self.center,
                "seed": self.random_state if isinstance(self.random_state, Integral) else None,
                **{name: bool(getattr(self, name)) for name in SWITCHES},
                **{name: getattr(self, name) for name in VALUES},
                **(self.options or {}),
            }
        )

    def _adopt(self, fit: Fit) -> Self:
        self._fit, self.n_features_in_ = fit, fit.expected.width
        self.__dict__.pop("feature_names_in_", None)
        if fit.expected.names is not None:
            self.feature_names_in_ = np.array(fit.expected.names, dtype=object)
        return self

    def _warn_of_ignored(self, x: Any, ignored: list[str]) -> None:
        """scikit-learn would have refused a frame's other columns."""
        if ignored and self._fit.expected.names and not (are_paths(x) or self.columns or self.exclude):
            warnings.warn(
                f"these columns are not features: {ignored}; choose with columns= or exclude=", stacklevel=3
            )

    def _data(self, x: Any) -> tuple[_native.Data, _native.Options]:
        options = parsed(self._flags())
        return to_data(x, options, self._fitted.expected), options

    def fit(self, X: Any, y: object = None) -> Self:
        """Fits to an array, a sparse matrix, a table, an Arrow stream, or one or more paths or URLs."""
        flags = self._flags()
        model, notes, sums = parsed(flags).fit(to_data(X, parsed(flags), None, least_rows=2))
        self._adopt(replace(Fit.of_model(flags, model, sums), notes=notes))
        self._warn_of_ignored(X, self._fit.facts["ignored_columns"])
        return self

    def partial_fit(self, X: Any, y: object = None, check_input: bool = True) -> Self:
        """Adds any number of rows, exactly. The sums are solved when a result is next needed."""
        flags, earlier = self._flags(), vars(self).get("_fit")
        sums = earlier.open_sums() if earlier else _native.Accumulator(b"")
        sums.push(to_data(X, parsed(flags), earlier and earlier.expected), parsed(flags))
        if earlier:
            return self._adopt(Fit(flags, earlier.expected, sums))
        self._adopt(Fit.of_sums(flags, sums))._warn_of_ignored(X, sums.describe()[2])
        return self

    def merge(self, other: "PCA") -> Self:
        """Adds the rows that `other` has seen. Rows that both have seen are an error."""
        sums = self._fit.open_sums() if self.__sklearn_is_fitted__() else _native.Accumulator(b"")
        if other.__sklearn_is_fitted__():
            sums.merge(other._fit.open_sums())
            self._adopt(Fit.of_sums(self._flags(), sums))
        return self

    def transform(self, X: Any) -> Any:
        """The scores, in float32 for float32 features. A row that was dropped has NaN."""
        scores, _, _ = self._fitted.model.apply(*self._data(X), inverse=False, outliers=False)
        return np.asarray(scores).reshape(-1, self.n_components_)

    def fit_transform(self, X: Any, y: object = None) -> Any:
        if is_one_shot(X) and not hasattr(X, "__array__"):
            raise ValueError(
                "a stream can be read only once; read it into a table, or fit and transform one each"
            )
        return self.fit(X).transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """The features that the scores stand for."""
        model, options = self._fitted.model, parsed(self._flags())
        scores = to_data(X, options, None) if are_paths(X) else from_array(X, None, 1)
        features, _, _ = model.apply(scores, options, inverse=True, outliers=False)
        return np.asarray(features).reshape(-1, len(self.mean_))

    def score_samples(self, X: Any) -> Floats:
        """Each row's log-likelihood under probabilistic PCA, whether or not the scores are whitened."""
        _, t2, q = map(np.asarray, self._fitted.model.apply(*self._data(X), inverse=False, outliers=True))
        variances, rest = self.explained_variance_, len(self.mean_) - self.n_components_
        if variances[-1] == 0 or (rest and self.noise_variance_ == 0):
            return np.full(len(t2), -np.inf)
        outside = q / self.noise_variance_ + rest * np.log(self.noise_variance_) if rest else 0
        volume = np.log(variances).sum() + 2 * np.log(self.scale_).sum() + len(self.mean_) * np.log(2 * np.pi)
        return np.asarray(-(t2 + outside + volume) / 2)

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Floats:
        """The features' covariance under probabilistic PCA."""
        scaled = self.components_.T * (self.explained_variance_ - self.noise_variance_) @ self.components_
        return np.asarray(
            (scaled + self.noise_variance_ * np.eye(len(scaled))) * np.outer(self.scale_, self.scale_)
        )

    def get_precision(self) -> Floats:
        """The inverse of `get_covariance`."""
        return np.asarray(np.linalg.inv(self.get_covariance()))

    def transform_to(
        self,
        X: Any,
        path: Path,
        *,
        keep: Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
        outliers: bool = False,
    ) -> dict[str, Any]:
        """Streams the scores to a file, a folder or a bucket, as `eigenstream transform` does."""
        how = (keep, None if dtype is None else np.dtype(dtype).name, outliers)
        return dict(json.loads(self._fitted.model.transform_to(*self._data(X), path, how)))

    def evaluate(
        self,
        X: Any,
        k: Sequence[int] = (),
        *,
        metric: str = "cosine",
        sample: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """What `eigenstream evaluate --json` prints."""
        return dict(json.loads(self._fitted.model.evaluate(*self._data(X), (k, metric, sample, seed))))

    def report(self, path: Path, X: Any = None, *, color: str | None = None) -> None:
        """Writes the page of `eigenstream report`."""
        self._fitted.model.report(None if X is None else self._data(X)[0], parsed(self._flags()), path, color)

    def export(self, path: Path, to: str, *, dtype: DTypeLike | None = None) -> None:
        """Writes the projection as `npz`, `onnx`, `faiss` or `csv`."""
        self._fitted.model.export(
            parsed(self._flags()), path, to, None if dtype is None else np.dtype(dtype).name
        )

    def align(self, previous: "PCA") -> dict[str, Any]:
        """Gives each component the sign of its match in `previous`, and returns the drift."""
        model, drift = self._fitted.model.aligned(previous._fitted.model)
        self._adopt(replace(self._fit, solved=model))
        return dict(json.loads(drift))

    def save(self, path: Path) -> None:
        """Writes the model file that the command line reads."""
        self._fitted.model.save(path, parsed(self._flags()))

    def save_state(self, path: Path) -> None:
        """Writes the sums, as `eigenstream accumulate` does."""
        self._fitted.open_sums().save(path, parsed(self._flags()))

    @classmethod
    def load(cls, path: Path, **parameters: Any) -> Self:
        """Reads a model; or a state, which is solved by `parameters` and can take more rows."""
        estimator = cls(**parameters)
        model, sums = _native.Accumulator.load(path, parsed(estimator._flags()))
        if sums is not None:
            return estimator._adopt(Fit.of_sums(estimator._flags(), sums))
        assert model is not None
        return estimator._adopt_model(model)

    def _adopt_model(self, model: _native.Model) -> Self:
        """Also takes the parameters that the model shows."""
        facts = self._adopt(Fit.of_model(self._flags(), model))._fit.facts
        shown = {name: facts[name] for name in (*SWITCHES, "center", "missing")}
        self.set_params(n_components=facts["components"], **shown)
        return self


class IncrementalPCA(PCA):
    """The same estimator, under the name of scikit-learn's other one."""

    @property
    def batch_size_(self) -> int:
        return self.batch_size or 5 * self._fitted.expected.width
