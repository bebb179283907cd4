"""What an estimator has learnt, and scikit-learn's attributes for it."""

import json
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from eigenstream import _native
from eigenstream._inputs import Expected
from eigenstream._options import Options, checked

Floats = NDArray[np.floating[Any]]
INEXACT_WARNING = (
    "the smallest variances are only as exact as relative_error_ says, since these sums began with a large "
    "fit() or in an earlier release; use IncrementalPCA, or give all rows to partial_fit() or to fit()"
)


@dataclass
class Fit:
    """A model, or sums that are solved when it is first needed, or both."""

    options: Options
    expected: Expected
    sums: _native.Accumulator | None
    solved: _native.Model | None = None
    notes: list[str] = field(default_factory=list)
    # The attributes have the input's type, as scikit-learn's do.
    is_float32: bool = False
    # For `n_components=0`. A model has at least one component, which is then not shown.
    keeps_none: bool = False
    # Whether the sums are those of a fit's first pass. The fit may have needed another one to be exact.
    has_first_sums: bool = False

    @classmethod
    def of_model(
        cls, options: Options, model: _native.Model, sums: _native.Accumulator | None = None
    ) -> "Fit":
        return cls(options, Expected.of(**json.loads(model.inputs())), sums, model)

    @classmethod
    def of_sums(cls, options: Options, sums: _native.Accumulator) -> "Fit":
        return cls(options, Expected.of(**json.loads(sums.describe()[1])), sums)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (
            self.options,
            self.expected,
            self.sums,
            self.solved,
            self.notes,
            self.is_float32,
            self.keeps_none,
            self.has_first_sums,
        )

    @property
    def model(self) -> _native.Model:
        if self.solved is None:
            self.solved = self.open_sums().solve(checked(self.options))
            if self.solved.is_rough():
                warnings.warn(INEXACT_WARNING, stacklevel=2)
        return self.solved

    def open_sums(self) -> _native.Accumulator:
        if self.sums is None:
            raise ValueError(
                "this model has no sums to add to, since it was loaded, sampled, too wide or fitted by EM; "
                "use partial_fit from the start, and save_state to keep them"
            )
        return self.sums

    def exact_sums(self, options: Options) -> _native.Accumulator:
        """The sums, for a caller that will solve them by these `options` once they have more rows."""
        sums = self.open_sums()
        # A fit that turned to the SVD may have reflected its rows in its one pass, which the sums don't show.
        is_known = not self.has_first_sums or (
            (self.facts["passes"], self.facts["solver"]) == (1, "eigen") and options == self.options
        )
        if not is_known and sums.solve(checked(options)).is_rough():
            raise ValueError(
                "the sums that this large fit() kept would lose digits of the smallest variances; "
                "fit with IncrementalPCA, whose sums stay exact, or give all rows to partial_fit()"
            )
        return sums

    @cached_property
    def facts(self) -> dict[str, Any]:
        facts = dict(json.loads(self.model.describe()))
        if self.keeps_none:
            noise = facts["total_variance"] / min(facts["rows"], facts["features"])
            facts |= dict.fromkeys(("explained_variance", "explained_variance_ratio", "relative_error"), [])
            facts |= {"components": 0, "noise_variance": noise}
        return facts

    @cached_property
    def takes_plain_rows(self) -> bool:
        """Whether the rows of an array are the model's features as they stand."""
        inputs = json.loads(self.model.inputs())
        names, naming = inputs["names"], inputs["naming"]
        are_in_order = naming["by"] == "vector" or names == [str(j) for j in range(self.expected.width)]
        is_arranged = any(checked(self.options).arrangement())
        return are_in_order and self.expected.names is None and not (self.keeps_none or is_arranged)

    def whole_model(self, k: int | None = None) -> _native.Model:
        """The model or its first `k` components, for what is written out."""
        if self.keeps_none:
            raise ValueError("a model without components can't be written; n_components must be at least 1")
        return self.model if k is None else self.model.truncated(k)

    def floats(self, values: Any) -> Floats:
        return np.array(values, "f4" if self.is_float32 else "f8")

    @cached_property
    def tensors(self) -> list[Floats]:
        arrays = [np.asarray(floats, "f4" if self.is_float32 else "f8") for floats in self.model.tensors()]
        # They are copies, so changing one would change no result.
        for array in arrays:
            array.flags.writeable = False
        return arrays


class FittedAttributes:
    _fit: Fit

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    @property
    def _fitted(self) -> Fit:
        # scikit-learn's check is slow, and is needed only for its error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fit

    @property
    def components_(self) -> Floats:
        """One unit row for each component."""
        return self._fitted.tensors[0].reshape(-1, len(self.mean_))[: self.n_components_]

    @property
    def mean_(self) -> Floats:
        """0 without centring."""
        return self._fitted.tensors[1]

    @property
    def scale_(self) -> Floats:
        """1 without standardizing."""
        return self._fitted.tensors[2]

    @property
    def explained_variance_(self) -> Floats:
        """0 beyond the rank."""
        return self._fitted.floats(self._fitted.facts["explained_variance"])

    @property
    def explained_variance_ratio_(self) -> Floats:
        return self._fitted.floats(self._fitted.facts["explained_variance_ratio"])

    @property
    def relative_error_(self) -> Floats:
        """An estimate for each variance."""
        return np.array(self._fitted.facts["relative_error"])

    @property
    def standard_error_(self) -> Floats:
        """The sampling error of each variance, for independent Gaussian rows."""
        return np.array(self._fitted.facts["standard_error"][: self.n_components_])

    @property
    def singular_values_(self) -> Floats:
        return self._fitted.floats(
            np.sqrt(self._fitted.facts["explained_variance"]) * np.sqrt(self.n_samples_ - 1)
        )

    @property
    def noise_variance_(self) -> float:
        return float(self._fitted.facts["noise_variance"])

    @property
    def n_components_(self) -> int:
        return int(self._fitted.facts["components"])

    @property
    def rank_(self) -> int:
        return int(self._fitted.facts["rank"])

    @property
    def n_samples_(self) -> int:
        fit = self._fitted
        return int(fit.facts["rows"]) if fit.sums is None else fit.sums.rows()

    @property
    def n_samples_seen_(self) -> int:
        return self.n_samples_

    @n_samples_seen_.setter
    def n_samples_seen_(self, rows: float) -> None:
        """Programs for scikit-learn set it to a float, to avoid an overflow that can't happen here."""
        if rows != self.n_samples_:
            raise AttributeError("n_samples_seen_ is the number of rows in the sums, and can't be changed")

    _n_features_out = n_components_

    @property
    def var_(self) -> Floats:
        """Each feature's variance, divided by n as IncrementalPCA's is."""
        if self._fitted.sums is None:
            raise AttributeError("var_ needs the sums, which this model does not have")
        names, empty = self._fitted.sums.describe()[0], set(self._fitted.facts["empty_columns"])
        variances = np.asarray(self._fitted.sums.variances())[[name not in empty for name in names]]
        return np.array(variances * (1 - 1 / self.n_samples_))

    @property
    def model_id_(self) -> str:
        """What the outputs name their model by."""
        return str(self._fitted.facts["model_id"])

    @property
    def summary_(self) -> dict[str, Any]:
        """What `eigenstream show --json` prints, and the notes of the run."""
        return {**self._fitted.facts, "notes": self._fitted.notes + self._fitted.facts["notes"]}
