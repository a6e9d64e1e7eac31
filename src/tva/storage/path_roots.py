"""Stored paths that stay valid when a study or the Hugging Face cache is moved."""

from pathlib import Path

from pydantic import BaseModel


class PathRoots(BaseModel, frozen=True):
    """The absolute directories that stored paths are relative to."""

    cwd: Path
    work_dir: Path
    code_dir: Path
    hub_cache: Path

    def contract(self, path: Path) -> str:
        """Return `path` as `{root}/relative/path` under the deepest root that contains it, or else as absolute."""
        path = path.absolute()
        matches = {name: root for name, root in self if path.is_relative_to(root)}
        if not matches:
            return str(path)
        name = max(matches, key=lambda name: len(matches[name].parts))
        return f"{{{name}}}/{path.relative_to(matches[name])}"

    def expand(self, stored_path: str) -> str:
        if not stored_path.startswith("{"):
            return stored_path
        name, _, relative_path = stored_path[1:].partition("}")
        return f"{getattr(self, name)}{relative_path}"
