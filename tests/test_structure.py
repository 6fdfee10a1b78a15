"""The layers of the package, and what every public function promises."""

import ast
import inspect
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


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_is_documented(name):
    text = inspect.getdoc(PUBLIC[name])
    assert f"scx.{name}(" in text.split("Examples\n")[1]
    headings = [line for line in text.split("Returns\n")[0].splitlines() if line[:1].isalpha()]
    described = {word for line in headings for word in line.split(", ")}
    assert set(inspect.signature(PUBLIC[name]).parameters) <= described
    assert name in (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8").split()
