"""A model for each group of rows."""

import json
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from eigenstream import _native
from eigenstream._estimator import PCA, Path
from eigenstream._fitted import Floats
from eigenstream._inputs import are_files, to_data
from eigenstream._options import checked, passed, plain, writing

Key = str | None | tuple[str | None, ...]


def _key(values: Sequence[str | None]) -> Key:
    return values[0] if len(values) == 1 else tuple(values)


class GroupedPCA(BaseEstimator):  # type: ignore[misc]
    """Fits `pca` to the rows of each key of the columns `group_by`, as `eigenstream fit --group-by` does.

    `groups_` has the fitted `PCA` of each key. A key is text, or a tuple of texts for several columns.
    """

    def __init__(
        self,
        pca: PCA,
        group_by: str | Sequence[str],
        *,
        skip_small_groups: bool = False,
        skip_new_groups: bool = False,
    ) -> None:
        self.pca = pca
        self.group_by = group_by
        self.skip_small_groups = skip_small_groups
        self.skip_new_groups = skip_new_groups

    def _options(self) -> _native.Options:
        keys = [self.group_by] if isinstance(self.group_by, str) else self.group_by
        return checked(
            {**self.pca._options(), **plain({"group_by": keys, "skip_small_groups": self.skip_small_groups})}
        )

    def _adopt(self, models: _native.Groups) -> Self:
        self._models = models
        self.groups_ = {_key(key): PCA()._adopt_model(model) for key, model in models.models()}
        return self

    def _data(self, x: Any) -> tuple[_native.Data, _native.Options]:
        check_is_fitted(self)
        options = self._options()
        if options.tested_keys() and not are_files(x):
            options.require_no_files()
        return to_data(x, options, None), options

    def fit(self, X: Any, y: object = None) -> Self:
        """Fits to a table, an Arrow stream, or one or more paths or URLs."""
        options = self._options()
        if not are_files(X):
            options.require_no_files()
        models, notes = _native.Groups.fit(
            to_data(X, options, None, purpose=_native.Purpose.of_fit()), options
        )
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return self._adopt(models)

    def transform(self, X: Any) -> Floats:
        """Each row's scores under the model of its group. A row without scores has NaN."""
        data, options = self._data(X)
        scores, text = self._models.apply(data, options, self.skip_new_groups)
        report = json.loads(text)
        if unscored := report["rows_dropped"] + report["rows_without_model"]:
            warnings.warn(f"{unscored} rows have NaN scores for missing values or models", stacklevel=2)
        return np.asarray(scores).reshape(-1, report["width"])

    def transform_to(self, X: Any, path: Path, **how: Any) -> dict[str, Any]:
        """Streams the scores to a file, a folder or a bucket, with the parameters of `PCA.transform_to`."""
        data, options = self._data(X)
        return passed(self._models.transform_to(data, options, path, writing(**how), self.skip_new_groups))

    def align(self, previous: "GroupedPCA") -> dict[Key, dict[str, Any]]:
        """Aligns each model whose key `previous` has too, and returns the drift of those."""
        check_is_fitted(self)
        models, drifts = self._models.aligned(previous._models)
        self._adopt(models)
        return {_key(key): drift for key, drift in json.loads(drifts)}

    def save(self, folder: Path) -> None:
        """Writes the folder that the command line reads."""
        check_is_fitted(self)
        self._models.save(folder, self._options())

    @classmethod
    def load(cls, folder: Path, *, skip_new_groups: bool = False) -> Self:
        """Reads what `save` or `eigenstream fit --group-by` wrote."""
        models = _native.Groups.load(folder, checked({}))
        return cls(PCA(), models.group_by(), skip_new_groups=skip_new_groups)._adopt(models)
