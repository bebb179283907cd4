"""PCA of an AnnData object, in place of `scanpy.pp.pca`. The package itself needs neither of those two."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

from eigenstream import _native
from eigenstream._estimator import OF_ARRAYS, OF_CHOOSING, PCA
from eigenstream._options import checked

__all__ = ["pca"]

USUAL_COMPONENTS = 50
# So many cells are looked at to tell counts from their logarithms.
FIRST_CELLS = 4
HIGHLY_VARIABLE = "highly_variable"
# It stands for a mask that was not given, since None asks for all genes.
NOT_GIVEN: Any = object()
REFUSED = {*OF_ARRAYS, *OF_CHOOSING, "rows", "exclude_rows"}


def _counts(adata: Any, layer: str | None) -> tuple[Any, list[str]]:
    """The matrix, and what the engine calls each of its genes. The engine reads a backed one for itself."""
    if adata.isbacked and layer is None:
        adata.file["X"].file.flush()
        path = Path(adata.filename)
        return path, _native.Data.files([path], checked({})).column_names()[: adata.n_vars]
    return adata.X if layer is None else adata.layers[layer], [str(gene) for gene in range(adata.n_vars)]


def _logged(adata: Any, matrix: Any) -> str | None:
    """Whether a `matrix` in memory holds the logarithms that scanpy has recorded, by the rule for files."""
    if "log1p" not in adata.uns:
        return None
    first = matrix[:FIRST_CELLS]
    values = np.ravel(first.data if scipy.sparse.issparse(first) else first).astype(float)
    return _native.logged_by_values(values.tolist(), adata.uns["log1p"].get("base"))


def _mask_of(adata: Any, mask_var: Any) -> NDArray[np.bool_]:
    if isinstance(mask_var, str) and mask_var not in adata.var:
        raise ValueError(f"mask_var names {mask_var!r}, which is not a column of var")
    mask = np.asarray(adata.var[mask_var] if isinstance(mask_var, str) else mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError("mask_var needs one boolean for each gene")
    return mask


def pca(
    adata: Any,
    n_comps: int | None = None,
    *,
    layer: str | None = None,
    zero_center: bool | None = True,
    mask_var: Any = NOT_GIVEN,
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
    `chunked` and `chunk_size` change nothing. The further `parameters` are those of `eigenstream.PCA`,
    such as `row_total`, `log1p`, `top_variable`, `standardize` and `clip`.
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
    mask = None if mask_var is None else _mask_of(adata, mask_var)
    if copy:
        adata = adata.to_memory() if adata.isbacked else adata.copy()
    elif adata.isbacked and adata.is_view:
        raise ValueError("a view of a backed file can't hold the results; give copy=True")
    if n_comps is None:
        genes = adata.n_vars if mask is None else int(mask.sum())
        n_comps = min(USUAL_COMPONENTS, min(adata.n_obs, genes, parameters.get("top_variable") or genes) - 1)

    counts, names = _counts(adata, layer)
    listed = None if mask is None else [names[gene] for gene in np.flatnonzero(mask)]
    if not isinstance(counts, Path):
        parameters.setdefault("logged", _logged(adata, counts))
    model = PCA(n_comps, center=zero_center is not False, features=listed, random_state=random_state)
    scores = model.set_params(**parameters).fit(counts).transform(counts)

    places = {name: gene for gene, name in enumerate(names)}
    loadings = np.zeros((adata.n_vars, model.n_components_))
    loadings[[places[name] for name in model.summary_["feature_names"]]] = model.components_.T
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
