import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import sc_coexpr as scx
from sc_coexpr._anndata.read.gene_sets import read_gene_sets


def plain(found):
    return [(s.name, s.genes.tolist(), s.weights.tolist(), s.n_missing) for s in found.sets]


def test_a_dict_a_table_and_a_file_agree(adata, tmp_path):
    sets = {"b": ["g3", "g1", "absent", "g3"], "a": ["g2"]}
    table = pd.Series(sets, name="target").explode().rename_axis("source").reset_index()
    (path := tmp_path / "sets.gmt").write_text("b\t\tg3\tg1\tabsent\tg3\t\n\na\turl\tg2\n")
    for form in (sets, table, path, str(path)):
        assert plain(read_gene_sets(adata, form)) == [("b", [3, 1], [1, 1], 1), ("a", [2], [1], 0)]


def test_stored_modules_read_as_their_table_does(adata):
    scx.tl.coexpression(adata)
    scx.tl.gene_modules(adata)
    stored = plain(read_gene_sets(adata, "module"))
    assert sorted(stored[0][1]) == list(range(10))
    assert stored == plain(read_gene_sets(adata, scx.get.modules(adata)))


def test_a_table_keeps_its_groups_and_weights(adata):
    table = pd.DataFrame({"group": [2, 1], "source": "M1", "target": "g5", "weight": [0.5, -1]})
    found = read_gene_sets(adata, table)
    assert plain(found) == [("M1", [5], [0.5], 0), ("M1", [5], [-1], 0)]
    assert [found.groups[each.group] for each in found.sets] == [2, 1]


def test_symbols_and_ids_name_genes(adata):
    adata.var["symbol"] = ["A", "B", "B", *adata.var_names[3:].str.upper()]
    with pytest.raises(ValueError, match="gene_symbols='symbol'"):
        read_gene_sets(adata, {"set": ["A", "B"]})
    found = read_gene_sets(adata, {"set": ["A", "B", "g0", "g7"]}, "symbol")
    assert found.sets[0].genes.tolist() == [0, 1, 2, 7]


def test_sets_that_the_data_lack_are_skipped_aloud(adata):
    with pytest.warns(UserWarning, match="no gene in the data: 'lost'"):
        assert len(read_gene_sets(adata, {"lost": ["x"], "kept": ["g1"]}).sets) == 1


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ("module", "No modules are stored"),
        (["g1", "g2"], "a dict of gene lists"),
        ({"a": "g1"}, "must be a list of genes"),
        ({}, "list no gene"),
        (pd.DataFrame({"source": ["a"], "target": "g1", "weight": np.nan}), "finite"),
    ],
)
def test_bad_gene_sets_are_refused(adata, modules, message):
    with pytest.raises(ValueError, match=message):
        read_gene_sets(adata, modules)


def test_sets_of_another_species_are_told_by_their_case():
    mouse = AnnData(np.ones((3, 4)), var=pd.DataFrame(index=["Actb", "Cd74", "Lyz2", "C3"]))
    with pytest.raises(ValueError, match=r"'Actb'.*human and mouse"):
        read_gene_sets(mouse, {"set": ["ACTB", "CD74", "C3"]})
