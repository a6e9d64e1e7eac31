"""A cache key covers what can change a step's results, and nothing else."""

import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from tva.planning.lock_file import find_unaccepted_digests, read_lock
from tva.planning.runtime import Runtime
from tva.planning.source_code import check_module_exists, find_imported_modules, find_source, is_custom, parse_module
from tva.storage.custom_reads import find_changed_reads, load_reads
from tva.storage.files import compute_digest
from tva.storage.path_roots import PathRoots

MODEL_LIBRARIES = ("numpy", "torch", "torchvision", "transformers")
RULE_LIBRARIES = {
    "manifest": ("data", ("ffmpeg", "numpy", "PIL")),
    "extract": ("data", ("ffmpeg", "PIL")),
    **dict.fromkeys(["identify", "train_generator", "perturb", "align", "embed"], ("models", MODEL_LIBRARIES)),
    **dict.fromkeys(["train", "infer", "white_box", "ask", "observe", "trial"], ("models", MODEL_LIBRARIES)),
    "ask_endpoint": ("models", ()),
    "screen": ("models", ("numpy", "sklearn", "torch")),
    "score": ("report", ("numpy", "pandas", "scipy")),
    "verdict": ("report", ("numpy", "scipy")),
    "figure": ("report", ("matplotlib", "seaborn")),
    **dict.fromkeys(["table", "results", "page", "publish_detectors"], ("report", ())),
}
"""Each rule's conda env, and the libraries that compute its results. Downloads are keyed by their settings alone."""
PLUGIN_LIBRARIES = {*MODEL_LIBRARIES, "ffmpeg", "PIL", "scipy", "skimage", "sklearn"}
"""These count too for a job whose built-in plugin imports them. For custom code, every library counts."""

_ANY = TypeAdapter[Any](Any)


class CodeIdentity(NamedTuple):
    digest: str
    custom_modules: list[str]


def dump_canonically(value: Any) -> Any:
    """Return JSON without default values, so that a new setting changes no existing key."""
    return _ANY.dump_python(value, mode="json", exclude_defaults=True)


@cache
def identify_code(rule: str, plugin_modules: tuple[str, ...], runtime: Runtime) -> CodeIdentity:
    """Digest the declared versions of a step and its plugins, any edited or custom source, and library versions."""
    if rule not in RULE_LIBRARIES:
        return CodeIdentity("", [])
    for module in plugin_modules:
        check_module_exists(module)
    modules = find_imported_modules([f"tva.steps.{rule}", *plugin_modules])
    custom_modules = sorted(filter(is_custom, modules))
    env, rule_libraries = RULE_LIBRARIES[rule]
    libraries = {*rule_libraries, *_list_libraries(custom_modules), *_list_libraries(plugin_modules) & PLUGIN_LIBRARIES}
    # Version 1 is left out, so that moving code between modules changes no key.
    versions = {module: version for module in modules if (version := read_lock().versions.get(module, 1)) > 1}
    library_versions = {library: runtime.get_library_version(env, library) for library in libraries}
    identity = [versions, find_unaccepted_digests(modules), {name: v for name, v in library_versions.items() if v}]
    return CodeIdentity(compute_digest(identity), custom_modules)


def apply_custom_reads(cache_key: str, rule_directory: Path, roots: PathRoots) -> str:
    """Return `cache_key`, or a key derived from it if a file that custom code read under that key has changed.

    Which files custom code reads is known only once it has run, so each output directory lists them.
    """
    while changed_reads := find_changed_reads(load_reads(rule_directory / cache_key), roots):
        cache_key = compute_digest([cache_key, changed_reads])
    return cache_key


def _list_libraries(modules: Iterable[str]) -> set[str]:
    packages = {name.partition(".")[0] for module in modules for name in parse_module(module).imports}
    return {package for package in packages - sys.stdlib_module_names if package and not find_source(package)}
