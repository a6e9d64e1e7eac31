"""Digests and imports of source modules, found without importing them."""

import ast
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tva.errors import TvaError
from tva.plugins import get_code_directory
from tva.storage.files import compute_digest, hash_file

PACKAGE_ROOT = Path(__file__).parents[2]
# It imports the config of every rule, but computes nothing.
UNTRACKED_MODULES = {"tva.jobspec"}
DATA_DIRECTORIES = {"tva.reporting": ("reported", "templates")}


class ModuleSource(NamedTuple):
    digest: str
    """It ignores comments, docstrings and formatting."""
    imports: list[str]


def is_custom(module: str) -> bool:
    return module.partition(".")[0] != "tva"


def check_module_exists(module: str) -> None:
    if find_source(module) is None:
        raise TvaError(f"there is no module {module!r} in {get_code_directory()}, where jobs look for custom code")


def find_imported_modules(modules: Iterable[str]) -> set[str]:
    """Return `modules` and all that they import, directly or not, from tva or from the study's `code_dir`."""
    pending, imported = list(modules), set()
    while pending:
        module = pending.pop()
        if module not in imported and module not in UNTRACKED_MODULES and find_source(module):
            imported.add(module)
            pending += [module.rpartition(".")[0], *parse_module(module).imports]
    return imported


@cache
def find_source(module: str) -> Path | None:
    package = module.partition(".")[0]
    if not package or package in sys.stdlib_module_names:
        return None
    stem = (get_code_directory() if is_custom(module) else PACKAGE_ROOT).joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def parse_module(module: str) -> ModuleSource:
    path = find_source(module)
    assert path is not None
    tree = ast.parse(path.read_bytes(), path)
    package = module.split(".") if path.stem == "__init__" else module.split(".")[:-1]
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
        elif isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            origin = ".".join(filter(None, [*parents, node.module]))
            imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    data_files = (file for name in DATA_DIRECTORIES.get(module, ()) for file in path.parent.glob(f"{name}/*.*"))
    data_checksums = sorted(hash_file(file) for file in data_files if file.suffix != ".py")
    return ModuleSource(compute_digest([ast.unparse(tree), data_checksums]), imports)


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
