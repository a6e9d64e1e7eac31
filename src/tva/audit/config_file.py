"""The file `audit.yaml`."""

import json
from pathlib import Path
from typing import Any

import yaml

from tva.errors import TvaError
from tva.storage.files import compute_digest, write_text

MANUAL_COMMAND = "`tva run --configfile audit.yaml --conda-prefix ~/.cache/tva/envs`"
HEADER = f"# Written by `tva audit`. Once edited, run it here with {MANUAL_COMMAND}."


def write_config(config: dict[str, Any], path: Path) -> None:
    """The second line is a checksum of the rest, which keeps a user's edits from being overwritten."""
    if path.exists():
        _, checksum, rest = [*path.read_text(encoding="utf-8", errors="replace").split("\n", 2), "", ""][:3]
        if checksum != f"# {compute_digest(rest)}":
            raise TvaError(f"{path} was edited: run {MANUAL_COMMAND} in its directory, or delete it")
    # Through JSON, so that shared settings are spelt out and not given as anchors.
    body = yaml.safe_dump(
        json.loads(json.dumps(config)), sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )
    write_text(path, f"{HEADER}\n# {compute_digest(body)}\n{body}")
