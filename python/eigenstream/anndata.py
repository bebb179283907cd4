"""PCA of an AnnData object, in place of `scanpy.pp.pca`. The package itself needs neither of those two."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from eigenstream import _native
from eigenstream._estimator import OF_ARRAYS, OF_CHOOSING, PCA
from eigenstream._inputs import Opened, from_array
from eigenstream._options import checked, plain
from eigenstream._slices import labels_of

__all__ = ["pca"]

USUAL_COMPONENTS = 50
# So many cells are looked at to tell counts from their logarithms.
FIRST_CELLS = 4
HIGHLY_VARIABLE = "highly_variable"
# It stands for a mask that was not given, since None asks for all genes.
NOT_GIVEN: Any = object()
REFUSED = {*OF_ARRAYS, *OF_CHOOSING, "rows", "exclude_rows"}


def _mentioned(frame: Any, texts: Any) -> list[tuple[str, list[Any], str]]:
    """The columns of `obs` or `var` that some `texts` name. They may be newer than those of a file."""
    text = str(texts)
    return [(name, *labels_of(frame[name])) for name in frame if isinstance(name, str) and name in text]


def _opened(adata: Any, layer: str | None, parameters: dict[str, Any], where: Any, mask: Any) -> Opened:
    """The cells of a `mask` that pass the tests of `where`. The engine reads a backed matrix for itself."""
    if adata.isbacked and layer is None:
        # Reading a view closes the file, which has then been flushed.
        if adata.file.is_open:
            adata.file["X"].file.flush()
        options = checked(plain({"logged": parameters.get("logged")}))
        data = _native.Data.files([Path(adata.filename)], options)
    else:
        names = list(map(str, adata.var_names if adata.var_names.is_unique else range(adata.n_vars)))
        data = from_array(adata.X if layer is None else adata.layers[layer], None, 2, names)
    data.annotate(
        _mentioned(adata.obs, [where, parameters.get("regress"), parameters.get("variable_within")]),
        _mentioned(adata.var, parameters.get("where_feature")),
        None if mask is None else mask.tolist(),
        checked(plain({"where": where})),
    )
    return Opened(data)


def _logged(adata: Any, matrix: Any) -> str | None:
    """Whether a `matrix` in memory holds the logarithms that scanpy has recorded, by the rule for files."""
    if "log1p" not in adata.uns:
        return None
    first = matrix[:FIRST_CELLS]
    values = np.ravel(first.data if scipy.sparse.issparse(first) else first).astype(float)
    return _native.logged_by_values(values.tolist(), adata.uns["log1p"].get("base"))


def _mask_of(adata: Any, side: str, given: Any) -> NDArray[np.bool_] | None:
    """The mask that is `given` for `obs` or `var`: booleans, or the name of a column of those."""
    frame = getattr(adata, side)
    if given is None:
        return None
    if isinstance(given, str) and given not in frame:
        raise ValueError(f"mask_{side} names {given!r}, which is not a column of {side}")
    mask = np.asarray(frame[given] if isinstance(given, str) else given)
    if mask.dtype != bool or mask.shape != (len(frame),):
        raise ValueError(f"mask_{side} needs one boolean for each {'cell' if side == 'obs' else 'gene'}")
    return mask


def pca(
    adata: Any,
    n_comps: int | None = None,
    *,
    layer: str | None = None,
    zero_center: bool | None = True,
    mask_var: Any = NOT_GIVEN,
    mask_obs: Any = None,
    where: str | list[str] | None = None,
    use_highly_variable: bool | None = None,
    dtype: DTypeLike = "float32",
    key_added: str | None = None,
    copy: bool = False,
    svd_solver: str | None = None,
    random_state: Any = 0,
    chunked: bool = False,
    chunk_size: int | None = None,
    **parameters: Any,
) -> Any:
    """Fills `obsm["X_pca"]`, `varm["PCs"]` and `uns["pca"]`, and leaves the counts as they are.

    The named parameters are scanpy's. The result is exact and is streamed either way, so `svd_solver`,
    `chunked` and `chunk_size` change nothing. The fit has the cells of `mask_obs` that pass `where`, and all
    cells get scores. The further `parameters` are those of `eigenstream.PCA`, such as `row_total`, `log1p`,
    `top_variable`, `regress` and `clip`. With `top_variable`, `var["highly_variable"]` marks the choice.
    """
    if refused := sorted(parameters.keys() & REFUSED):
        raise ValueError(f"{refused} can't be used here; index the AnnData object, or give mask_var")
    if use_highly_variable is not None:
        if mask_var is not NOT_GIVEN:
            raise ValueError("use_highly_variable can't be used with mask_var")
        mask_var = HIGHLY_VARIABLE if use_highly_variable else None
    elif mask_var is NOT_GIVEN:
        is_marked = HIGHLY_VARIABLE in adata.var and parameters.get("top_variable") is None
        mask_var = HIGHLY_VARIABLE if is_marked else None
    mask, cells = _mask_of(adata, "var", mask_var), _mask_of(adata, "obs", mask_obs)
    if copy:
        adata = adata.to_memory() if adata.isbacked else adata.copy()
    elif adata.isbacked and adata.is_view:
        raise ValueError("a view of a backed file can't hold the results; give copy=True")
    if n_comps is None:
        genes = adata.n_vars if mask is None else int(mask.sum())
        rows = adata.n_obs if cells is None else int(cells.sum())
        n_comps = min(USUAL_COMPONENTS, min(rows, genes, parameters.get("top_variable") or genes) - 1)

    if not adata.isbacked or layer is not None:
        parameters.setdefault("logged", _logged(adata, adata.X if layer is None else adata.layers[layer]))
        checked(plain(parameters.get("options") or {})).require_no_files()
    elif reading := sorted((parameters.get("options") or {}).keys() & {"where", "rows", "exclude_rows"}):
        raise ValueError(f"{reading} can't be among the options here; give where or mask_obs")
    everything = fitted = _opened(adata, layer, parameters, where, cells)
    if where or cells is not None:
        everything = _opened(adata, layer, parameters, None, None)
    names = fitted.data.column_names()[: adata.n_vars]
    listed = None if mask is None else [names[gene] for gene in np.flatnonzero(mask)]
    model = PCA(n_comps, center=zero_center is not False, features=listed, random_state=random_state)
    scores = model.set_params(**parameters).fit(fitted).transform(everything)

    places = {name: gene for gene, name in enumerate(names)}
    chosen = [places[name] for name in model.summary_["feature_names"]]
    loadings = np.zeros((adata.n_vars, model.n_components_))
    loadings[chosen] = model.components_.T
    if parameters.get("top_variable") is not None:
        adata.var[HIGHLY_VARIABLE] = np.isin(np.arange(adata.n_vars), chosen)
    settings = {
        "zero_center": zero_center,
        "use_highly_variable": isinstance(mask_var, str) and mask_var == HIGHLY_VARIABLE,
        "mask_var": mask_var,
        **({} if layer is None else {"layer": layer}),
    }
    adata.obsm[key_added or "X_pca"] = scores.astype(dtype, copy=False)
    adata.varm[key_added or "PCs"] = loadings
    adata.uns[key_added or "pca"] = {
        "params": settings,
        "variance": model.explained_variance_,
        "variance_ratio": model.explained_variance_ratio_,
    }
    return adata if copy else None
