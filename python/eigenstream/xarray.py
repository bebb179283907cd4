"""EOFs of a labelled array, in memory or lazy. The package itself does not need xarray."""

from typing import Any

import numpy as np

from eigenstream._estimator import OF_ARRAYS, PCA
from eigenstream._inputs import Opened
from eigenstream._options import checked, plain
from eigenstream._slices import Grid, from_slices

__all__ = ["eof"]

USUAL_MODES = 10
# The column that tells which rows have passed the tests.
ROW_NUMBER = "number of the row"


def eof(
    data: Any,
    dim: str = "time",
    n_components: int | float | str | None = None,
    *,
    where: str | list[str] | None = None,
    **parameters: Any,
) -> Any:
    """The EOFs of a DataArray over `dim`, as a Dataset of `components`, `scores` and their variances.

    Only the steps of `dim` that pass `where` are fitted and scored. The further `parameters` are those of
    `eigenstream.PCA`, such as `regress="time.month"`, `where_feature="lat>=20"` and
    `column_weights="coslat"`.
    """
    import xarray

    if not isinstance(data, xarray.DataArray) or dim not in data.dims or data.ndim < 2:
        raise ValueError(f"eof needs a DataArray with the dimension {dim!r} and at least one more")
    if refused := sorted(parameters.keys() & {*OF_ARRAYS, "cache", "rows", "exclude_rows"}):
        raise ValueError(f"{refused} can't be used here; index the array, or give dim and where")
    checked(plain(parameters.get("options") or {})).require_no_files()

    reading = checked(plain({"row_axes": [dim], "units": parameters.get("units"), "where": where}))
    rows = from_slices(data, reading, True, None)
    rows.annotate([(ROW_NUMBER, np.arange(data.sizes[dim], dtype=float).tolist(), "")], [], None, reading)
    usual = min(USUAL_MODES, data.sizes[dim], data.size // data.sizes[dim])
    model = PCA(usual if n_components is None else n_components, **parameters).fit(Opened(rows))
    scores, numbers = model._fitted.model.apply_with(rows, checked(model._options()), ROW_NUMBER)

    modes = {"mode": np.arange(1, model.n_components_ + 1)}
    maps = Grid.of(data, reading).fields(model.components_, model.summary_["feature_names"])
    maps = maps.rename(row="mode").assign_coords(modes)
    if parameters.get("where_feature"):
        for axis in maps.dims[1:]:
            maps = maps.dropna(axis, how="all")
    along = {name: values for name, values in data.coords.items() if values.dims == (dim,)}
    steps = xarray.Dataset(coords=along).isel({dim: np.asarray(numbers).astype(int)}, missing_dims="ignore")
    return xarray.Dataset(
        {
            "components": maps,
            "scores": ((dim, "mode"), np.asarray(scores).reshape(-1, model.n_components_)),
            "explained_variance": ("mode", model.explained_variance_),
            "explained_variance_ratio": ("mode", model.explained_variance_ratio_),
            "standard_error": ("mode", model.standard_error_),
        },
        steps.coords,
    )
