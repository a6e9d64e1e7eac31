"""The environment that a job starts in: its shell's variables, and the libraries that are imported for it."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import tva
from tva.encoders.hub import is_import_path
from tva.planning.source_code import find_imported_modules, is_custom, parse_module
from tva.storage.files import compute_digest
from tva.study.config import Study


def build_shell_prefix(work_dir: Path) -> str:
    """Jobs import this package through a symlink, and so see no other package of its environment."""
    package = Path(tva.__file__).parent
    symlink = (work_dir / "code" / compute_digest(str(package)) / "tva").absolute()
    symlink.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        symlink.symlink_to(package)
    # PYTHONPATH cannot hold a colon, which the directories above the working directory may have.
    path = os.path.relpath(symlink.parent.resolve()) if os.pathsep in str(symlink) else str(symlink.parent)
    quoted_path = shlex.quote(path).replace("{", "{{").replace("}", "}}")
    return f"set -euo pipefail; export PYTHONPATH={quoted_path} PYTHONNOUSERSITE=1 HF_HUB_DISABLE_TELEMETRY=1; "


def uses_transformers(study: Study) -> bool:
    """Whether any encoder is a pretrained model, or custom code that imports transformers."""
    models = [encoder.model for encoder in study.encoders.values()]
    if not all(map(is_import_path, models)):
        return True
    modules = filter(is_custom, find_imported_modules(model.partition(":")[0] for model in models))
    return any("transformers" in parse_module(module).imports for module in modules)
