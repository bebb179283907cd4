"""The scikit-learn estimator."""

import copy
import json
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from eigenstream import _native
from eigenstream._batches import are_batches, matrices, with_stream
from eigenstream._fitted import Fit, FittedAttributes, Floats
from eigenstream._inputs import (
    Opened,
    are_files,
    are_paths,
    column_names,
    from_scores,
    is_float32,
    require_rereadable,
    to_data,
)
from eigenstream._options import Options, checked, from_flags, passed, plain, type_name, writing
from eigenstream._slices import Grid, is_field

Path = str | os.PathLike[str]
Names = str | Sequence[str] | None
SWITCHES = ("whiten", "standardize", "normalize", "log1p", "normalize_output")
# The parameters that a model shows. Its description leaves out some of those that are not set.
OF_THE_MODEL = (*SWITCHES, "center", "row_total", "top_variable", "clip")
# The parameters that choose or read the rows of a fit, or say how it is solved. A model is past those.
OF_CHOOSING = ("columns", "columns_from", "exclude", "exclude_features", "features", "mask_var")
OF_SCALING = ("scale", "column_weights", "rotate")
OF_FITTING = (
    *OF_CHOOSING,
    *OF_SCALING,
    "where_feature",
    "variable_by",
    "variable_within",
    "regress",
    "prune",
    "prune_window",
    "weights",
    "counts",
    "sample",
    "solver",
    "method",
    "passes",
    "calibrate",
    "robust",
    "cache",
)
SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
OF_ARRAYS = ("array", "row_axes", "transpose", "annotations")
OF_MEANING = ("units", "logged", "repeated_times", "autosomes")
OF_SAMPLES = ("rows", "exclude_rows", "allow_absent")
OF_STEPS = ("na", "row_total", "missing", "top_variable", "clip")
VALUES = (*OF_ARRAYS, *OF_MEANING, *OF_SAMPLES, *OF_STEPS, *OF_FITTING, "confidence", "memory", "threads")


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class ParameterError(ValueError, TypeError):
    """A parameter has a wrong type or value. scikit-learn's error for that is of both kinds too."""


class PCA(FittedAttributes, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Exact PCA of arrays, sparse matrices, data frames, Arrow streams and files.

    `n_components` and `whiten` are scikit-learn's, and so are the attributes. `tol` is the error of
    the iterative route, where 0 stands for the default, and an integer `random_state` seeds samples. The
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
        scale: str | None = None,
        clip: float | None = None,
        column_weights: Path | None = None,
        rotate: str | None = None,
        normalize: bool = False,
        row_total: float | str | None = None,
        log1p: bool = False,
        top_variable: int | None = None,
        variable_by: str | None = None,
        variable_within: str | None = None,
        prune: float | None = None,
        prune_window: int | None = None,
        regress: Names = None,
        normalize_output: bool = False,
        na: str | float | Sequence[str | float] | None = None,
        missing: str | None = None,
        array: str | None = None,
        row_axes: int | str | Sequence[int | str] | None = None,
        transpose: bool = False,
        annotations: Names = None,
        units: str | None = None,
        logged: bool | float | str | None = None,
        repeated_times: bool = False,
        autosomes: int | None = None,
        columns: Names = None,
        columns_from: Path | None = None,
        exclude: Names = None,
        exclude_features: Path | Sequence[str] | None = None,
        features: Path | Sequence[str] | None = None,
        mask_var: str | None = None,
        where_feature: Names = None,
        rows: Path | None = None,
        exclude_rows: Path | None = None,
        allow_absent: bool = False,
        weights: str | int | None = None,
        counts: str | int | None = None,
        sample: int | None = None,
        solver: str = "auto",
        method: str | None = None,
        passes: int | None = None,
        confidence: float = 0.99,
        calibrate: bool = False,
        robust: bool = False,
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
        self.scale = scale
        self.clip = clip
        self.column_weights = column_weights
        self.rotate = rotate
        self.normalize = normalize
        self.row_total = row_total
        self.log1p = log1p
        self.top_variable = top_variable
        self.variable_by = variable_by
        self.variable_within = variable_within
        self.prune = prune
        self.prune_window = prune_window
        self.regress = regress
        self.normalize_output = normalize_output
        self.na = na
        self.missing = missing
        self.array = array
        self.row_axes = row_axes
        self.transpose = transpose
        self.annotations = annotations
        self.units = units
        self.logged = logged
        self.repeated_times = repeated_times
        self.autosomes = autosomes
        self.columns = columns
        self.columns_from = columns_from
        self.exclude = exclude
        self.exclude_features = exclude_features
        self.features = features
        self.mask_var = mask_var
        self.where_feature = where_feature
        self.rows = rows
        self.exclude_rows = exclude_rows
        self.allow_absent = allow_absent
        self.weights = weights
        self.counts = counts
        self.sample = sample
        self.solver = solver
        self.method = method
        self.passes = passes
        self.confidence = confidence
        self.calibrate = calibrate
        self.robust = robust
        self.cache = cache
        self.memory = memory
        self.threads = threads
        self.options = options

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Opens pickles of earlier releases too, which lack later parameters and hold options as flags."""
        super().__setstate__(vars(PCA()) | state)
        if "_fit" in state and isinstance(self._fit.options, tuple):
            self._fit.options = plain(from_flags(self._fit.options))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing not in (None, "error")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _options(self) -> Options:
        kept = self.n_components
        if self.svd_solver not in SVD_SOLVERS:
            raise ParameterError(f"svd_solver must be one of {SVD_SOLVERS}, and is {self.svd_solver!r}")
        if not (kept is None or kept in ("auto", "mle") or (isinstance(kept, Real) and kept >= 0)):
            raise ParameterError(
                f"n_components must be a count, a share, 'auto', 'mle' or None, and is {kept!r}"
            )
        if self._keeps_none() and self.svd_solver in ("arpack", "randomized"):
            bounds = "between 1 and min(n_samples, n_features)"
            raise ParameterError(f"under svd_solver={self.svd_solver!r}, n_components must be {bounds}")
        how_many = "components" if isinstance(kept, Integral | str) else "variance"
        named = {
            how_many: 1 if self._keeps_none() else kept,
            "tol": self.tol or None,
            "no_center": not self.center,
            "seed": self.random_state if isinstance(self.random_state, Integral) else None,
            **{name: bool(getattr(self, name)) for name in SWITCHES},
            **{name: getattr(self, name) for name in VALUES},
        }
        try:
            options = plain({**named, **(self.options or {})})
            checked(options)
        except ValueError as error:
            raise ParameterError(str(error)) from None
        return options

    def _options_for_later(self, *without: str) -> _native.Options:
        """The parameters describe the files of the fit, and later ones may be of another format."""
        given = {name: value for name, value in self._options().items() if name not in without}
        return checked({**given, "if_applicable": [*given, "header", "no_header"]})

    def _keeps_none(self) -> bool:
        return isinstance(self.n_components, Integral) and self.n_components == 0

    def _adopt(self, fit: Fit) -> Self:
        self._fit = replace(fit, keeps_none=self._keeps_none())
        names = fit.expected.frame_names or fit.expected.names
        self.n_features_in_ = len(names) if names else fit.expected.width
        self.__dict__.pop("feature_names_in_", None)
        if names is not None and not fit.expected.is_numbered:
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _adopt_first(self, fit: Fit, x: Any) -> Self:
        """Adopts the fit of the first rows, `x`, whose columns and type the attributes follow."""
        grid = Grid.of(x, checked(fit.options)) if is_field(x) else None
        expected = replace(fit.expected.of_frame(x), grid=grid)
        self._adopt(replace(fit, expected=expected, is_float32=is_float32(x)))
        if grid or isinstance(x, Opened):
            return self
        if fit.solved is None:
            ignored, empty = fit.open_sums().describe()[2], []
        else:
            ignored, empty = self._fit.facts["ignored_columns"], self._fit.facts["empty_columns"]
        # scikit-learn would have refused these.
        if empty:
            warnings.warn(f"these columns are missing in every row, and are left out: {empty}", stacklevel=3)
        needed = [self.variable_within, *",".join(np.ravel(self.regress or [])).split(",")]
        ignored = [name for name in ignored[: len(ignored) - len(empty)] if name not in needed]
        if (
            ignored
            and fit.expected.names
            and self.columns is None
            and self.exclude is None
            and not are_files(x)
        ):
            warnings.warn(
                f"these columns are not features: {ignored}; choose with columns= or exclude=", stacklevel=3
            )
        return self

    def _data(self, x: Any, *carried: str) -> tuple[_native.Data, _native.Options]:
        """The rows that a fitted model is applied to, by a job that also uses the `carried` columns."""
        options = self._options_for_later()
        if (keys := options.tested_keys()) and set(keys) & set(column_names(x) or []):
            options.require_no_files()
        return to_data(
            x, options, self._fitted.expected, purpose=self._fitted.model.purpose(carried)
        ), options

    def _rows_to_fit(self, x: Any, given: Options, earlier: Fit | None, least_rows: int) -> _native.Data:
        options = checked(given)
        if not are_files(x):
            of_arrays = ("row_axes", "transpose", "units" if is_field(x) else "")
            checked(
                {name: value for name, value in given.items() if name not in of_arrays}
            ).require_no_files()
        return to_data(
            x, options, earlier.expected if earlier else None, least_rows, purpose=_native.Purpose.of_fit()
        )

    def fit(self, X: Any, y: object = None) -> Self:
        """Fits to an array, a tensor, a sparse matrix, a table, an iterable of those, or to paths or URLs."""
        if not are_batches(X):
            return self._fit_rows(X, X)
        batches = matrices(X)
        first = next(batches, None)
        if first is None:
            raise ValueError("there are no rows in these batches")
        if not scipy.sparse.issparse(first):
            return with_stream(first, batches, lambda stream: self._fit_rows(stream, first))
        # A stream would write their zeros out.
        summed = PCA(**{name: getattr(self, name) for name in PCA().get_params()})
        for batch in chain([first], batches):
            summed.partial_fit(batch)
        return self._adopt(replace(summed._fit, solved=summed._fit.model))

    def _fit_rows(self, x: Any, like: Any) -> Self:
        """The attributes follow the columns and the type of the rows `like`."""
        options = self._options()
        rows = self._rows_to_fit(x, options, None, least_rows=2)
        model, notes, sums = _native.fit(rows, checked(options), isinstance(self, IncrementalPCA))
        if self.n_components is None and self.svd_solver == "arpack":
            # ARPACK can't find the last component, and programs for it expect that shape.
            model = model.changed(max(json.loads(model.describe())["components"] - 1, 1), None, None, [])
        return self._adopt_first(
            replace(Fit.of_model(options, model, sums), notes=notes, has_first_sums=True), like
        )

    def partial_fit(self, X: Any, y: object = None, check_input: bool = True) -> Self:
        """Adds any number of rows, exactly. The sums are solved when a result is next needed."""
        options, earlier = self._options(), vars(self).get("_fit")
        sums = earlier.exact_sums(options) if earlier else _native.Accumulator(b"")
        sums.push(self._rows_to_fit(X, options, earlier, least_rows=1), checked(options))
        if earlier:
            return self._adopt(
                Fit(options, earlier.expected, sums, is_float32=earlier.is_float32 and is_float32(X))
            )
        return self._adopt_first(Fit.of_sums(options, sums), X)

    def merge(self, other: "PCA") -> Self:
        """Adds the rows that `other` has seen. Rows that both have seen are an error."""
        options = self._options()
        sums = self._fit.exact_sums(options) if self.__sklearn_is_fitted__() else _native.Accumulator(b"")
        if other.__sklearn_is_fitted__():
            sums.merge(other._fit.exact_sums(options))
            self._adopt(Fit.of_sums(options, sums))
        return self

    def transform(self, X: Any, *, dtype: DTypeLike | None = None, unshrink: bool = False) -> Any:
        """The scores, in float32 for float32 features. A row that was dropped has NaN.

        `dtype` is as for `transform_to`: "i8" gives int8, and "bits" a uint8 for every eight signs.
        `unshrink` corrects the shrinkage of rows that were not fitted.
        """
        if unshrink:
            return self._unshrunk().transform(X, dtype=dtype)
        if type(X) is not np.ndarray and are_batches(X):
            return np.concatenate([self._scores(batch, dtype) for batch in matrices(X)])
        return self._scores(X, dtype)

    def _unshrunk(self) -> "PCA":
        return copy.copy(self)._adopt(replace(self._fitted, solved=self._fitted.model.unshrunk()))

    def _scores(self, X: Any, dtype: DTypeLike | None) -> Any:
        if dtype is not None:
            return _matrix_of(self._fitted.whole_model().apply_as_table(*self._data(X), type_name(dtype)))
        fit = vars(self).get("_fit")
        is_plain = fit and type(X) is np.ndarray and X.dtype.isnative and fit.takes_plain_rows
        if fit and is_plain and (few := fit.model.apply_to_few(X)) is not None:
            return np.asarray(few).reshape(len(X), -1)
        scores, _, _, dropped, lacking = self._fitted.model.apply(*self._data(X))
        if lacking:
            warnings.warn(lacking, stacklevel=4)
        table = np.asarray(scores).reshape(-1, max(self.n_components_, 1))
        if dropped:
            warnings.warn(f"{dropped} of {len(table)} rows have NaN scores for missing values", stacklevel=4)
        return table[:, : self.n_components_]

    def fit_transform(self, X: Any, y: object = None) -> Any:
        require_rereadable(X)
        return self.fit(X).transform(X)

    def inverse_transform(self, X: Any, *, like: Any = None) -> Any:
        """The features that the scores stand for.

        They have the shape of the field that was fitted, or of the field `like`, with NaN in its other cells.
        """
        fit = self._fitted
        if fit.keeps_none:
            return np.tile(self.mean_, (len(X), 1))
        cells = fit.model.invert_few(X) if type(X) is np.ndarray and X.dtype.isnative else None
        if cells is None:
            options = self._options_for_later(*OF_ARRAYS, *OF_SAMPLES)
            has_covariates = fit.facts["regress"] and "pc1" in (column_names(X) or [])
            scores = to_data(X, options, None) if are_paths(X) or has_covariates else from_scores(X)
            cells = fit.model.apply(scores, options, results="inverse")[0]
        rows = np.asarray(cells).reshape(-1, len(self.mean_))
        grid = fit.expected.grid if like is None else Grid.of(like, checked(self._options()))
        return grid.fields(rows, fit.facts["feature_names"]) if grid else rows

    def filled(self, X: Any) -> Any:
        """The features, with each gap filled by the model. A field keeps its shape."""
        fit = self._fitted
        names = json.loads(fit.whole_model().inputs())["names"]
        rows = np.asarray(fit.model.apply(*self._data(X), results="filled")[0]).reshape(-1, len(names))
        return Grid.of(X, checked(self._options())).fields(rows, names) if is_field(X) else rows

    def outliers(self, X: Any) -> Any:
        """A frame with the `t2`, `q`, `outlier` and `top_feature` of each row.

        It is of Polars or Arrow where `X` is, or where pandas is not installed, and else of pandas.
        """
        import pyarrow

        table = pyarrow.table(self._fitted.whole_model().apply_as_table(*self._data(X), None))
        library = type(X).__module__.partition(".")[0]
        if library == "polars":
            return sys.modules["polars"].from_arrow(table)
        if library == "pyarrow" or find_spec("pandas") is None:
            return table
        frame = table.to_pandas()
        return frame.set_axis(X.index) if library == "pandas" else frame

    def _unrotated(self) -> "PCA":
        """Probabilistic PCA is that of the principal components, however they were turned."""
        if not self._fitted.facts["rotate"]:
            return self
        return copy.copy(self)._adopt(replace(self._fit, solved=self._fit.model.unrotated()))

    def score_samples(self, X: Any) -> Floats:
        """Each row's log-likelihood under probabilistic PCA, whether or not the scores are whitened."""
        fit = self._unrotated()._fitted
        t2, q = map(np.asarray, fit.model.apply(*self._data(X), results="outliers")[1:3])
        variances, rest = np.array(fit.facts["explained_variance"]), len(self.mean_) - fit.facts["components"]
        if fit.keeps_none:
            t2, q = np.zeros_like(t2), q + t2 * json.loads(fit.model.describe())["explained_variance"][0]
        if not variances.all() or (rest and self.noise_variance_ == 0):
            return np.full(len(t2), -np.inf)
        outside = q / self.noise_variance_ + rest * np.log(self.noise_variance_) if rest else 0
        volume = (
            np.log(variances).sum()
            + 2 * np.log(self.scale_, dtype="f8").sum()
            + len(self.mean_) * np.log(2 * np.pi)
        )
        return np.asarray(-(t2 + outside + volume) / 2)

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def get_covariance(self) -> Floats:
        """The features' covariance under probabilistic PCA."""
        principal = self._unrotated()
        components, variances = principal.components_, principal.explained_variance_
        scaled = components.T * (variances - self.noise_variance_) @ components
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
        k: int | None = None,
        keep: Sequence[str] | None = None,
        dtype: DTypeLike | None = None,
        outliers: bool = False,
        filled: bool = False,
        unshrink: bool = False,
        stale: str | None = None,
        shard: str | None = None,
        verbatim: bool = False,
        max_shift: float | None = None,
        max_missing: float | None = None,
        max_outliers: float | None = None,
    ) -> dict[str, Any]:
        """Streams the scores to a file, a folder or a bucket, as `eigenstream transform` does.

        Past one of the limits it raises `FaultyBatchError`, once the scores are written.
        """
        how = writing(
            keep=keep,
            dtype=dtype,
            outliers=outliers,
            filled=filled,
            stale=stale,
            shard=shard,
            verbatim=verbatim,
            max_shift=max_shift,
            max_missing=max_missing,
            max_outliers=max_outliers,
        )
        fit = (self._unshrunk() if unshrink else self)._fitted
        return passed(fit.whole_model(k).transform_to(*self._data(X, *_listed(keep)), path, how))

    def evaluate(
        self,
        X: Any,
        k: Sequence[int] = (),
        *,
        dtype: Sequence[DTypeLike] = (),
        metric: str = "cosine",
        sample: int | None = None,
        seed: int = 0,
    ) -> dict[str, Any]:
        """What `eigenstream evaluate --json` prints."""
        how = (
            k,
            [type_name(one) for one in ([dtype] if isinstance(dtype, str) else dtype)],
            metric,
            sample,
            seed,
        )
        return dict(json.loads(self._fitted.whole_model().evaluate(*self._data(X), how)))

    def report(self, path: Path, X: Any = None, *, color: str | None = None, ids: Names = None) -> None:
        """Writes the page of `eigenstream report`."""
        self._fitted.whole_model().report(
            None if X is None else self._data(X, *_listed(color), *_listed(ids))[0],
            checked(self._options()),
            path,
            color,
            [ids] if isinstance(ids, str) else ids,
        )

    def export(
        self,
        path: Path,
        to: str,
        *,
        k: int | None = None,
        dtype: DTypeLike | None = None,
        verbatim: bool = False,
    ) -> None:
        """Writes the projection as `npz`, `onnx`, `faiss` or `csv`, its `loadings`, or maps in `netcdf`."""
        self._fitted.whole_model(k).export(
            checked(self._options()), path, to, None if dtype is None else type_name(dtype), verbatim
        )

    def align(self, previous: "PCA") -> dict[str, Any]:
        """Gives each component the sign of its match in `previous`, and returns the drift."""
        model, drift = self._fitted.model.aligned(previous._fitted.model)
        self._adopt(replace(self._fit, solved=model))
        return dict(json.loads(drift))

    def save(self, path: Path) -> None:
        """Writes the model file that the command line reads."""
        self._fitted.whole_model().save(path, checked(self._options()))

    def save_state(self, path: Path) -> None:
        """Writes the sums, as `eigenstream accumulate` does."""
        self._fitted.exact_sums(self._options()).save(path, checked(self._options()))

    @classmethod
    def load(cls, path: Path, **parameters: Any) -> Self:
        """Reads a model; or a state, which is solved by `parameters` and can take more rows.

        A model takes `n_components`, `confidence`, `missing` and `na` for the rows that it will
        transform. A parameter that only a new fit could follow is an error.
        """
        estimator, defaults = cls(**parameters), cls().get_params()
        model, sums = _native.Accumulator.load(path, checked(estimator._options()))
        given = {
            name
            for name, value in parameters.items()
            if value is not None and repr(value) != repr(defaults[name])
        }
        if sums is not None:
            if fixed := sorted(given & {*OF_CHOOSING, "na"}):
                raise ParameterError(f"a state's rows are already summed, so {fixed} can't be applied to it")
            return estimator._adopt(Fit.of_sums(estimator._options(), sums))
        assert model is not None
        facts = json.loads(model.describe())
        differing = {
            name for name in given & set(OF_THE_MODEL) if parameters[name] != (facts.get(name) or False)
        }
        differing |= {
            name for name in (*SWITCHES, "center") if facts.get(name) and not parameters.get(name, True)
        }
        if fixed := sorted(given & {*OF_FITTING, "tol"} | differing):
            raise ParameterError(
                f"this model is already fitted, so {fixed} can't be applied to it; fit again"
            )
        markers = (
            []
            if estimator.na is None
            else [str(marker) for marker in np.ravel(np.array(estimator.na, object))]
        )
        count = _count_within(facts["explained_variance_ratio"], estimator.n_components)
        return estimator._adopt_model(
            model.changed(count, parameters.get("confidence"), estimator.missing, markers)
        )

    def _adopt_model(self, model: _native.Model) -> Self:
        """Also takes the parameters that the model shows."""
        facts = self._adopt(Fit.of_model(self._options(), model))._fit.facts
        shown = {
            name: facts.get(name, False if name in SWITCHES else None) for name in (*OF_THE_MODEL, "missing")
        }
        self.set_params(
            n_components=facts["components"],
            confidence=facts["control_limits"]["confidence"],
            na=facts["na"] or None,
            scale=facts["scale"] if facts["scale"] in ("pareto", "binomial") else None,
            rotate=facts["rotate"],
            **shown,
        )
        return self


def _matrix_of(scores: object) -> Any:
    """The one list column of some Arrow batches as an array."""
    import pyarrow

    table = pyarrow.table(scores)
    if not table.num_rows:
        raise ValueError("there are no rows to score")
    rows = table.column(0).combine_chunks()
    if rows.null_count and not pyarrow.types.is_floating(rows.type.value_type):
        raise ValueError(
            "a row was dropped for a missing value, and whole numbers can't mark it; use missing='em'"
        )
    return np.array(rows.values).reshape(len(rows), -1)


def _count_within(shares: list[float], kept: Any) -> int | None:
    """The count that `n_components` asks for, among the components of a model with these `shares`."""
    if kept is None or isinstance(kept, Integral):
        return None if kept is None else max(int(kept), 1)
    if isinstance(kept, str) or sum(shares) <= kept:
        raise ParameterError(
            f"n_components={kept!r} needs components that this model did not keep; fit again"
        )
    return int(np.searchsorted(np.cumsum(shares), kept, side="right")) + 1


class IncrementalPCA(PCA):
    """The same estimator, but `fit` always keeps sums that stay exact as rows are added."""

    @property
    def batch_size_(self) -> int:
        return self.batch_size or 5 * self._fitted.expected.width
