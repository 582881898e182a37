"""The layering, the imports and the kernel cache."""

import ast
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import resolve_name
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT, copy_project, run_harness_json, write_study

# A layer may import only the layers before it.
LAYERS = ["exceptions", "utils", "compiled", "io", "survival", "fleet", "features", "metrics", "datasets", "forest",
          "model_selection", "models", "runs", "search", "prediction", "backtesting", "studies", "tunability",
          "report", "claims", "commands", "papers", "cli", "__main__", "__init__"]  # fmt: skip


def find_imported_modules(source, package):
    """Absolute names of all that `source` imports, in any form of statement or through `import_module`."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = resolve_name("." * level + (module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in aliases)
            case ast.Call(func=ast.Name("import_module") | ast.Attribute(attr="import_module")):
                if isinstance(node.args[0], ast.Constant):
                    yield resolve_name(node.args[0].value, package)


@pytest.mark.parametrize(
    "statement",
    [
        "import harness.cli.main",
        "from harness import cli",
        "from ..cli import main",
        "from .. import cli",
        "def load(): return import_module('harness.cli.main')",
    ],
)
def test_every_form_of_import_is_detected(statement):
    assert [name.split(".")[:2] for name in find_imported_modules(statement, "harness.io")] == [
        ["harness", "cli"]
    ]


def test_packages_import_only_earlier_layers():
    violations = []
    for file in (REPOSITORY_ROOT / "harness").rglob("*.py"):
        parts = file.relative_to(REPOSITORY_ROOT).with_suffix("").parts
        imported = [name.split(".") for name in find_imported_modules(file.read_text(), ".".join(parts[:-1]))]
        allowed = LAYERS[: LAYERS.index(parts[1]) + 1]
        violations += [(file, name) for name in imported if name[0] == "harness" and name[1] not in allowed]
        violations += [(file, name) for name in imported if name[0] == "rpy2" and file.name != "r_session.py"]
    assert violations == []


def test_help_loads_no_heavy_library():
    script = "import sys, harness.cli.main; print({'numpy', 'pandas', 'numba', 'rpy2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_check_and_predict_load_no_library_that_only_fitting_needs():
    script = (
        "import sys, harness.papers.check, harness.commands.predict; "
        "print({'sklearn', 'scipy.optimize', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_kernel_cache_key_depends_on_kernel_sources_and_cpu():
    shutil.copytree(REPOSITORY_ROOT / "harness", "harness")
    script = "from harness.compiled import kernels; print(kernels._get_cache_directory())"

    def get_cache_directory(edited_file="report/formats.py", **environment):
        with open(f"harness/{edited_file}", "a") as file:
            file.write("# edited\n")
        return subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)

    initial_directory = get_cache_directory()
    assert get_cache_directory() == initial_directory
    assert (
        len(
            {
                initial_directory,
                get_cache_directory(NUMBA_CPU_NAME="generic"),
                get_cache_directory("forest/hyperparameters.py"),
            }
        )
        == 3
    )


SOURCE_PATCHES = {
    "metrics/registry.py": (
        "\nMETRICS = _index_by_name(\n",
        "\ndef last(_, predicted): return predicted.values[:, -1].mean()\n"
        "METRICS = _index_by_name(\n    Metric('last', 'Last', -1, last),\n",
    ),
}


@pytest.mark.slow
def test_new_metric_takes_one_definition(cmapss_datasets):
    copy_project()
    for file, (old, new) in SOURCE_PATCHES.items():
        text = Path("harness", file).read_text()
        assert old in text
        Path("harness", file).write_text(text.replace(old, new, 1))
    Path("space.toml").write_text("ntree = 5\nmtry = 2\nnodesize = [5, 15]\nnodedepth = 3\nnsplit = 5")
    run_patched = partial(run_harness_json, PYTHONPATH=str(Path.cwd()))
    tuning_result = run_patched("tune", "example:veteran", "--space", "space.toml", "--metric", "last")
    assert [0 < row["last"] < 1 for row in tuning_result["models"]] == [True] * 6
    study = run_patched(
        "grid", write_study(search="sweep", scoring='nested = 1\nmetrics = ["last", "cindex", "brier"]')
    )
    assert [row["metric"] for row in study["corrected"]] == ["last", "cindex", "brier"]
    assert run_patched("reproduce", "table3", "--subset", "FD001", "--search", "none")["passed"]
