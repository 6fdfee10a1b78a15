"""The layers of the package, and what every public function promises."""

import ast
import inspect
from collections import Counter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sc_coexpr as scx

ROOT = Path(scx.__file__).parent
LAYERS = [
    ["_runtime"],
    ["_kernels"],
    ["_counts"],
    ["_pairs"],
    ["stats"],
    ["_anndata"],
    ["pp", "tl", "get", "datasets"],
    ["pl"],
    ["__init__", "__version__"],
    ["_command"],
    ["__main__"],
]
METHODS = ["cscore", "rank", "modules", "simulate", "de", "donors"]
PUBLIC = {
    f"{space}.{name}": getattr(getattr(scx, space), name)
    for space in scx.__all__
    for name in getattr(scx, space).__all__
}


def layer_of(module):
    own = module.removeprefix("sc_coexpr.") + "."
    return next(k for k, names in enumerate(LAYERS) if any(own.startswith(f"{n}.") for n in names))


def imports_of(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_run_down_the_layers():
    faults = []
    for path in ROOT.rglob("*.py"):
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports_of(path):
            top = name.split(".")[0]
            if (
                (top == "sc_coexpr" and layer_of(name) > own)
                or (top in ("anndata", "scanpy", "matplotlib") and own <= layer_of("stats"))
                or (top in ("anndata", "scanpy") and "._" in name)
                or (top == "numba" and own != layer_of("_kernels"))
            ):
                faults.append((path.name, name))
    assert faults == []


def files_that(holds, folder=""):
    return {p.relative_to(ROOT).as_posix() for p in (ROOT / folder).rglob("*.py") if holds(p)}


def test_no_folder_is_crowded():
    sizes = Counter(path.parent for path in ROOT.rglob("*.py") if path.name != "__init__.py")
    assert {folder.name: size for folder, size in sizes.items() if size > 16} == {}


def test_only_counts_knows_where_the_cells_are():
    libraries = {"dask", "distributed", "h5py"}
    found = files_that(lambda p: any(name.split(".")[0] in libraries for name in imports_of(p)))
    assert {name.split("/")[0] for name in found} == {"_counts"}


def test_few_statistics_know_of_panels():
    assert len(files_that(lambda p: "PANEL" in p.read_text("utf-8"), "stats")) <= 3


@pytest.mark.parametrize("method", [*METHODS, "network"])
def test_method_folders_do_not_import_each_other(method):
    others = tuple(f"sc_coexpr.stats.{other}." for other in METHODS if other != method)
    found = files_that(
        lambda p: any(n.startswith(others) for n in imports_of(p)), f"stats/{method}"
    )
    assert found == set()


def test_nothing_tests_an_estimators_name():
    def tests_a_name(path):
        tree = ast.parse(path.read_text("utf-8"))
        tests = [n for n in ast.walk(tree) if isinstance(n, ast.Compare | ast.MatchValue)]
        constants = (n for test in tests for n in ast.walk(test) if isinstance(n, ast.Constant))
        return any(each.value in ("cscore", "rank") for each in constants)

    assert files_that(tests_a_name) == set()


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_is_documented(name):
    text = inspect.getdoc(PUBLIC[name])
    assert f"scx.{name}(" in text.split("Examples\n")[1]
    headings = [line for line in text.split("Returns\n")[0].splitlines() if line[:1].isalpha()]
    described = {word for line in headings for word in line.split(", ")}
    assert set(inspect.signature(PUBLIC[name]).parameters) <= described
    assert name in (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8").split()
