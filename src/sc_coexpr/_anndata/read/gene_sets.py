"""The `modules` parameter: stored modules, or gene sets from a table, a dict or a GMT file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from ..._runtime.workers import Workers
from ...stats.modules.sets import GeneSet
from .. import logger
from ..lazy import readable
from ..names import Message, listing, require_columns, require_unique
from ..store.network import is_network
from ..store.stored_groups import StoredNetworks
from ..store.stored_modules import StoredModules
from .counts import Counts, read_counts
from .depth import Depth, parameter_of, read_depth
from .groups import Label, label_of, title_of, warn_of_skipped

Modules: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Mapping[Any, Iterable[str]]


class GeneSets(NamedTuple):
    """Gene sets, as columns of `var`."""

    sets: list[GeneSet]
    groups: dict[Label, Any]
    """Each group's value as the user knows it, by label; empty unless the sets are by group."""
    params: Mapping[str, Any]
    """What stored modules were found with, such as `layer` and `groupby`; otherwise empty."""


def title_of_set(each: GeneSet) -> str:
    """Return a name that tells a set from those of other groups."""
    return f"{title_of(each.group)}: {each.name}" if each.group else each.name


def _read_gmt(path: Path) -> dict[str, list[str]]:
    """Read lines of a name, a description and genes, with tabs between them."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file of gene sets at {str(path)!r}.")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    rows = [[field.strip() for field in line.split("\t")] for line in lines if line.strip()]
    if not rows or any(len(row) < 2 for row in rows):
        raise ValueError(
            f"{str(path)!r} is no GMT file, whose lines hold a name, a description and genes, "
            "with tabs between them."
        )
    if (names := pd.Index([row[0] for row in rows])).has_duplicates:
        raise ValueError(f"Several gene sets are called {listing(names[names.duplicated()])}.")
    return {name: [gene for gene in genes if gene] for name, _, *genes in rows}


def _table_of(modules: Any) -> pd.DataFrame:
    """Return any gene sets as rows of `source`, `target` and `weight`, with any `group`."""
    if isinstance(modules, str | os.PathLike):
        modules = _read_gmt(Path(modules))
    if isinstance(modules, Mapping):
        for name, genes in modules.items():
            if isinstance(genes, str) or not isinstance(genes, Iterable):
                raise ValueError(f"Gene set {name!r} must be a list of genes, not {genes!r}.")
        # A Python set has no order that lasts from one run to the next.
        rows = [
            (name, gene)
            for name, genes in modules.items()
            for gene in (sorted(genes, key=str) if isinstance(genes, set | frozenset) else genes)
        ]
        if not rows:
            raise ValueError("The gene sets list no gene.")
        modules = pd.DataFrame(rows, columns=["source", "target"])
    forms = "the key of stored modules, a dict of gene lists, a .gmt file, or a table"
    require_columns(modules, ["source", "target"], forms)
    table = modules.filter(["group", "source", "target"]).astype(object).reset_index(drop=True)
    if table.drop(columns="target").isna().any(axis=None):
        raise ValueError("Some rows of the gene sets have no source, or no group.")
    weight = pd.to_numeric(modules.get("weight", pd.Series(1.0, modules.index)), errors="coerce")
    table["weight"] = weight.to_numpy(np.float64, na_value=np.nan)
    if not np.isfinite(table["weight"]).all():
        raise ValueError("The weights of the gene sets must be finite numbers.")
    return table


def _columns_by_name(adata: AnnData, wanted: pd.Series) -> pd.DataFrame:
    """Return the `column` of each `target` that is a gene. With symbols, ids are understood too.

    A symbol that several genes share stands for them all.
    """
    names, ids = adata.var_names, adata.var.index
    require_unique(names[names.isin(wanted)])
    spellings = [names]
    if not names.equals(ids):
        plain = [name.removesuffix(f" ({own})") for name, own in zip(names, ids, strict=True)]
        spellings += [ids, plain]
    targets = np.concatenate([np.asarray(each, object) for each in spellings])
    columns = np.tile(np.arange(len(names)), len(spellings))
    known = pd.DataFrame({"target": pd.Series(targets, dtype=object), "column": columns})
    found = known["target"].isin(wanted)
    in_any_case = known["target"].astype(str).str.upper().isin(wanted.astype(str).str.upper())
    if in_any_case.sum() > 2 * found.sum():
        raise ValueError(
            f"The sets write genes such as {listing(known['target'][in_any_case & ~found][:3])} "
            "in another case, as human and mouse symbols differ. Use the sets of your species, "
            "or change their case."
        )
    if not found.any():
        raise _none_found(adata, wanted)
    return known[found].drop_duplicates()


def _none_found(adata: AnnData, wanted: pd.Series) -> ValueError:
    cause = (
        f"The data have none of the sets' genes, such as {listing(wanted[:3])}. "
        f"Theirs are named like {listing(adata.var_names[:3])}."
    )
    for column, values in adata.var.select_dtypes(exclude=["number", "bool"]).items():
        if wanted.isin(values).any():
            advice = f"Pass gene_symbols={column!r}.", f"Pass --gene-symbols {column}."
            return ValueError(Message(cause, *advice))
    return ValueError(cause)


def _resolve(adata: AnnData, table: pd.DataFrame) -> GeneSets:
    by_group = "group" in table
    keys = list(
        zip(table["group"] if by_group else [()] * len(table), table["source"], strict=True)
    )
    table["set"], titles = pd.factorize(pd.Series(keys, dtype=object))
    table = table.drop_duplicates(["set", "target"])
    table = table.merge(_columns_by_name(adata, table["target"]), how="left", on="target")
    lacking = table["column"].isna()
    if n_lacking := table["target"][lacking].nunique():
        logger.info("Dropped %s genes of the sets, which the data lack.", f"{n_lacking:,}")
    n_missing = np.bincount(table["set"][lacking], minlength=len(titles))
    table = table[~lacking].drop_duplicates(["set", "column"]).sort_values("set", kind="stable")
    starts = np.searchsorted(table["set"], np.arange(1, len(titles)))
    genes = np.split(table["column"].to_numpy(np.intp), starts)
    weights = np.split(table["weight"].to_numpy(), starts)
    sets = [
        GeneSet(str(name), genes[k], weights[k], label_of(group), int(n_missing[k]))
        for k, (group, name) in enumerate(titles)
    ]
    return GeneSets(sets, {label_of(group): group for group, _ in titles if by_group}, {})


def _is_path(adata: AnnData, modules: str) -> bool:
    return modules not in adata.uns and modules.lower().endswith(".gmt")


def read_gene_sets(
    adata: AnnData, modules: Modules, gene_symbols: str | None = None, *, min_size: int = 1
) -> GeneSets:
    """Resolve `modules`. `adata` may already be read by its symbols, through `readable`.

    Genes that the data lack are dropped, and counted. Sets that are left with under `min_size`
    genes are skipped, with a warning. There are no sets only if a search for modules found none.
    """
    adata = readable(adata, gene_symbols)
    if isinstance(modules, str) and not _is_path(adata, modules):
        stored = StoredModules(adata, modules)
        found = GeneSets(stored.sets, stored.groups, stored.params)
    else:
        found = _resolve(adata, _table_of(modules))
    kept = [each for each in found.sets if len(each.genes) >= min_size]
    if found.sets and not kept:
        raise ValueError(f"No gene set has {min_size} genes that are in the data.")
    small = [repr(title_of_set(each)) for each in found.sets if len(each.genes) < min_size]
    what = "no gene" if min_size == 1 else f"under {min_size} genes"
    warn_of_skipped(f"gene sets with {what} in the data", small)
    return found._replace(sets=kept)


def read_counts_for(
    adata: AnnData,
    params: Mapping[str, Any],
    layer: str | None,
    use_raw: bool | None,
    depth: str | ArrayLike | None,
    workers: Workers,
) -> tuple[Counts, Depth]:
    """Return the counts and depth that the user names, or else those in the modules' `params`."""
    theirs = params.get("layer"), bool(params.get("use_raw"))
    if layer is None and not use_raw:
        layer, use_raw = theirs[0], use_raw is None and theirs[1]
    counts = read_counts(adata, layer, workers, use_raw=bool(use_raw))
    if params and depth is None and (layer, bool(use_raw)) == theirs:
        if is_network(adata.uns.get(params["key"])):
            network = next(iter(StoredNetworks(adata, params["key"])))
            if network.params["depth"] == params["depth"]:
                return counts, network.read_depth(None, counts, bool(use_raw), workers)
        depth = parameter_of(params["depth"], adata)
    return counts, read_depth(adata, depth, counts, workers)
