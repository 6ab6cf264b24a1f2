"""The layer order is enforced, class names are unique, and start-up imports stay light."""

import ast
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.support.toolchains import ROOT

PACKAGES = ["engines", "realtime", "clients", "signcast"]


def list_source_files(*directories):
    paths = (path for directory in directories for path in (ROOT / directory).rglob("*.py"))
    return [path for path in paths if "node_modules" not in path.parts]


def list_imported_modules(*arguments):
    """Return the modules that `signcast` imports when it runs with `arguments`."""
    command = [sys.executable, "-X", "importtime", "-m", "signcast", *arguments]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_import_linter_rejects_an_import_from_a_higher_subpackage(tmp_path):
    for path in [*list_source_files(*PACKAGES), ROOT / "pyproject.toml"]:
        (destination := tmp_path / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
    command = [shutil.which("lint-imports", path=Path(sys.executable).parent), "--no-cache"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
    (tmp_path / "engines/motion/violation.py").write_text("import engines.formats.registry\n")
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "engines.motion.violation -> engines.formats.registry" in result.stdout


def test_no_class_name_is_defined_twice():
    trees = (ast.parse(path.read_bytes()) for path in list_source_files(*PACKAGES, "benchmarks", "tests"))
    counts = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert counts["Rig"] == 1
    assert [name for name, count in counts.items() if count > 1] == []


def test_command_line_imports_no_heavy_library():
    heavy_modules = {"torch", "onnx", "onnxruntime", "llvmlite.binding", "scipy"}
    assert not heavy_modules & list_imported_modules("--help")


def test_a_command_imports_no_other_command():
    modules = list_imported_modules("play", "--help")
    assert "clients.python.director" in modules
    assert not modules & {"realtime.server", "realtime.streaming", "clients.relay", "PIL", "asyncio"}
