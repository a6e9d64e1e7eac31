"""The declared version of each step and plugin, and the source digests that are accepted for those versions.

After a change to the source, a maintainer runs `python -m tva.planning.lock_file` to say whether it alters results.
"""

import argparse
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tva import plugins
from tva.planning.source_code import find_imported_modules, parse_module
from tva.storage.files import write_text

LOCK_PATH = Path(__file__).with_name("versions.lock")
VERSIONED_PACKAGES = (
    "tva.attacks.generators",
    "tva.attacks.losses",
    "tva.attacks.transforms",
    "tva.datasets.kinds",
    "tva.defences.detectors",
    "tva.defences.transformations",
    "tva.encoders.families",
    "tva.reporting.plots",
    "tva.reporting.tables",
    "tva.steps",
    "tva.victims.kinds",
    "tva.victims.language.kinds",
)


class Lock(NamedTuple):
    versions: dict[str, int]
    accepted_digests: dict[str, str]


@cache
def read_lock() -> Lock:
    return Lock(**json.loads(LOCK_PATH.read_bytes()))


def list_versioned_modules() -> list[str]:
    return [
        plugins.get_module_name(package, name)
        for package in VERSIONED_PACKAGES
        for name in plugins.list_plugins(package)
    ]


def find_unaccepted_digests(modules: Iterable[str]) -> dict[str, str]:
    """Return the digest of each of `modules` that is custom or was edited."""
    digests = {module: parse_module(module).digest for module in sorted(modules)}
    return {module: value for module, value in digests.items() if read_lock().accepted_digests.get(module) != value}


def build_lock(changed_modules: Iterable[str]) -> Lock:
    """Accept the current source, with a new version for each step and plugin that imports any of `changed_modules`."""
    versions = {module: read_lock().versions.get(module, 1) for module in list_versioned_modules()}
    for module in versions:
        if not find_imported_modules([module]).isdisjoint(changed_modules):
            versions[module] += 1
    return Lock(versions, {module: parse_module(module).digest for module in sorted(find_imported_modules(versions))})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tva.planning.lock_file", description=__doc__)
    decision = parser.add_mutually_exclusive_group(required=True)
    decision.add_argument("--same-results", action="store_true", help="no change can alter a stored result")
    decision.add_argument("--new-results", nargs="+", default=[], metavar="MODULE", help="changes in these modules can")
    changed_modules = parser.parse_args().new_results
    lock = build_lock(changed_modules)
    if unknown_modules := set(changed_modules) - lock.accepted_digests.keys():
        parser.error(f"no step or plugin imports {sorted(unknown_modules)}; give a name such as tva.attacks.engine")
    print("Accepted:", *find_unaccepted_digests(lock.accepted_digests))
    print(
        "New versions:", *(name for name, version in lock.versions.items() if read_lock().versions.get(name) != version)
    )
    write_text(LOCK_PATH, json.dumps(lock._asdict(), indent=1) + "\n")


if __name__ == "__main__":
    main()
