"""Install executables from conda-forge on machines that lack them.

`./run` imports this module with the machine's own Python, so it must also work on Python 3.11.
"""

import asyncio
import fcntl
import os
import shutil
import sys
import zlib
from importlib.util import find_spec
from pathlib import Path

from tva.errors import TvaError

PACKAGE_SPECS = {
    "python": ["python=3.14.8"],
    "conda": ["conda=26.7.3"],
    "ffmpeg": ["ffmpeg=9.0.2"],
    "bsdtar": ["libarchive=3.8.9"],
    "dlib": ["dlib=20.0.1", "dlib * cpu*", "python=3.14.8", "numpy=2.5.5", "pillow=12.3.0"],
}
EXPOSED_EXECUTABLES = {"conda": ["conda"], "ffmpeg": ["ffmpeg", "ffprobe"], "bsdtar": ["bsdtar"]}
CONDARC = """\
channels: [conda-forge]
default_channels: [conda-forge]
channel_priority: strict
number_channel_notices: 0
notify_outdated_conda: false
"""


def ensure_executable(program: str) -> None:
    """Ensure that `program` is on the PATH, installing it into the user's cache directory if necessary."""
    if not shutil.which(program):
        os.environ["PATH"] += os.pathsep + str(install_program(program) / "exposed")


def get_python_with_library(library: str) -> str:
    """Return a Python executable that can import `library`: the current one, or one in the user's cache directory."""
    return sys.executable if find_spec(library) else str(install_program(library) / "bin" / "python")


def ensure_cache_directory() -> Path:
    """Return tva's cache directory, which this creates if necessary."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tva").absolute()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _build_cache_error(directory, error) from error
    return directory


def install_program(program: str) -> Path:
    """Return the conda prefix of `program`, a key of `PACKAGE_SPECS`. It is installed once per user and spec list."""
    specs, cache_directory = PACKAGE_SPECS[program], ensure_cache_directory()
    prefix = cache_directory / f"{program}-{zlib.crc32(' '.join(specs).encode()):08x}"
    # A directory of symlinks keeps the prefix's Python off the PATH, and its presence marks a complete installation.
    symlink_directory = prefix / "exposed"
    if symlink_directory.is_dir():
        return prefix
    try:
        lock_file = (cache_directory / "install.lock").open("w")
    except OSError as error:
        raise _build_cache_error(cache_directory, error) from error
    with lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not symlink_directory.is_dir():
            print(f"Installing {program} into {prefix}", file=sys.stderr)
            asyncio.run(_install_packages(specs, prefix))
            (prefix / ".condarc").write_text(CONDARC)
            staging_directory = prefix / "exposing"
            staging_directory.mkdir()
            for name in EXPOSED_EXECUTABLES.get(program, []):
                (staging_directory / name).symlink_to(Path("..", "bin", name))
            staging_directory.rename(symlink_directory)
    return prefix


def _build_cache_error(directory: Path, error: OSError) -> TvaError:
    return TvaError(f"cannot write to {directory} ({error.strerror}): set XDG_CACHE_HOME to a writable directory")


async def _install_packages(specs: list[str], prefix: Path) -> None:
    import rattler

    shutil.rmtree(prefix, ignore_errors=True)
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's exceptions have no common base class
        raise TvaError(f"cannot install {', '.join(specs)} from conda-forge into {prefix}: {error}") from error


if __name__ == "__main__":
    try:
        print(install_program(sys.argv[1]))
    except TvaError as error:
        sys.exit(str(error))
