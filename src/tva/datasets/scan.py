"""Find the clips in a directory that has no index."""

from pathlib import Path, PurePosixPath

from tva.datasets.layout import walk_directory
from tva.datasets.table import parse_name
from tva.errors import TvaError
from tva.video.suffixes import IMAGE_SUFFIXES, VIDEO_SUFFIXES

# Metadata directories that macOS archives, Synology devices and Windows create.
SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def find_clips(root: Path) -> dict[str, Path]:
    """Return the video files by path relative to `root`, or if there are none, the innermost image directories."""
    if not root.is_dir():
        raise TvaError(f"{root} is not a directory")
    files = [
        path
        for directory, _, names in walk_directory(root)
        for path in (directory / name for name in names)
        if not any(part.startswith(".") or part in SYSTEM_DIRECTORIES for part in path.relative_to(root).parts)
    ]
    image_directories = {path.parent for path in files if path.suffix.lower() in IMAGE_SUFFIXES}
    innermost = image_directories - {parent for directory in image_directories for parent in directory.parents}
    clips = sorted([path for path in files if path.suffix.lower() in VIDEO_SUFFIXES] or innermost)
    if not clips:
        raise TvaError(
            f"{root} holds no video ({', '.join(VIDEO_SUFFIXES)}) and no frame directory ({', '.join(IMAGE_SUFFIXES)})"
        )
    for path in clips:
        if any("\ud800" <= character <= "\udfff" for character in str(path)):
            raise TvaError(f"rename {str(path)!a}: its name is not UTF-8 text")
    return {path.relative_to(root).as_posix(): path for path in clips}


def get_directory_labels(clips: dict[str, Path]) -> dict[str, str]:
    """Return the name of each clip's class directory, or an empty dict if no clip is in a subdirectory."""
    directories = {name: PurePosixPath(name).parts[:-1] for name in clips}
    if not any(directories.values()):
        return {}
    spellings: dict[str, str] = {}
    for name, parts in directories.items():
        if len(parts) != 1:
            cause = "is in nested directories, so its class is ambiguous" if parts else "is in no class directory"
            raise TvaError(f"{clips[name]} {cause}: move it, give a label table, or score without labels")
    return {name: parse_name("class", parts[0], spellings) for name, parts in directories.items()}
