"""Plugin lookup: a plain name is the module of that name in one of tva's packages, and `module:attribute` is custom.

A plugin is imported only when it is named, so editing one reruns only the jobs that use it.
"""

import os
import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from tva.errors import TvaError, suggest_name

CODE_DIRECTORY_VARIABLE = "TVA_CODE_DIR"


def get_code_directory() -> Path:
    """Return the directory of custom modules. A workflow sets the variable from its study's `code_dir`."""
    return Path(os.environ.get(CODE_DIRECTORY_VARIABLE, ".")).absolute()


def list_plugins(package: str) -> list[str]:
    """Return the names of a package's plugins: its public modules, without subpackages."""
    return list(_scan_package(package))


@cache
def _scan_package(package: str) -> list[str]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent.joinpath(*package.split(".")[1:]))])
    return sorted(module.name.replace("_", "-") for module in modules if not (module.ispkg or module.name[0] == "_"))


def get_module_name(package: str, name: str) -> str:
    """Return the name of a plugin's module, without importing it."""
    if ":" in name:
        return name.partition(":")[0]
    if name not in (valid_names := list_plugins(package)):
        raise TvaError(f"unknown name {name!r}: {suggest_name(name, valid_names)} (custom code is `module:attribute`)")
    return f"{package}.{name.replace('-', '_')}"


def load_plugin(package: str, name: str, attribute: str = "build") -> Any:
    """Return a built-in plugin's `attribute`, or the object that an import path names."""
    module, attribute = import_module(get_module_name(package, name)), name.partition(":")[2] or attribute
    if not hasattr(module, attribute):
        public_names = (key for key in vars(module) if not key.startswith("_"))
        raise TvaError(f"the module {module.__name__!r} has no {attribute!r}: {suggest_name(attribute, public_names)}")
    return getattr(module, attribute)
