"""Download a data set's archives and unpack them into its directory."""

import os
import re
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from http import HTTPStatus
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import requests

from tva.datasets.layout import create_temporary_directory
from tva.errors import TvaError
from tva.storage.files import compute_digest, hash_file, write_atomically
from tva.study.dataset_common import Archive

TIMEOUT_SECONDS = 60
CHUNK_BYTES = 1 << 16
FIRST_PART = ".001"


class NotFoundError(TvaError):
    """The server has no such file."""


def download_archives(archives: Sequence[Archive], cache: Path, target: Path) -> dict[str, str]:
    """Create the directory `target` atomically, and return the SHA-256 of each URL. Archives are kept in `cache`."""
    if target.exists() and any(target.iterdir()):
        raise TvaError(f"{target} already holds files: move it away to download the data set again")
    passwords = [get_archive_password(archive, target) for archive in archives]
    cache.mkdir(parents=True, exist_ok=True)
    paths = [
        cache / f"{compute_digest(archive.url)}-{_get_file_name(archive).removesuffix(FIRST_PART)}"
        for archive in archives
    ]
    checksums = {archive.url: _ensure_archive(archive, path) for archive, path in zip(archives, paths, strict=True)}

    with create_temporary_directory(target.parent.resolve()) as directory:
        for archive, path, password in zip(archives, paths, passwords, strict=True):
            if path.suffix == ".json":
                shutil.copyfile(path, directory / _get_file_name(archive))
            else:
                _unpack_archive(archive, path, password, directory)
        directory.rename(target)
    return checksums


def fetch_archive_size(archive: Archive) -> int:
    """Return the size that the server reports, without downloading. Of numbered parts, only the first is counted."""
    try:
        headers = _get_auth_headers(archive)
        with requests.get(archive.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            return int(response.headers.get("Content-Length", 0))
    except requests.RequestException as error:
        reason = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
        suggestion = f". It may need your access token in {archive.token_env}" if archive.token_env else ""
        raise TvaError(f"cannot reach {archive.url}: {reason}{suggestion}") from None


def _get_file_name(archive: Archive) -> str:
    return PurePosixPath(urlsplit(archive.url).path).name


def get_archive_password(archive: Archive, target: Path) -> str:
    if archive.password_env is None:
        return ""
    if password := os.environ.get(archive.password_env):
        return password
    raise TvaError(
        f"{archive.url} needs a password, which the data set's owners issue: put it in the environment variable "
        f"{archive.password_env}, or unpack the data into {target} yourself"
    )


def _ensure_archive(archive: Archive, path: Path) -> str:
    if not path.exists():
        (_fetch_parts if _get_file_name(archive).endswith(FIRST_PART) else _fetch_file)(archive, path)
    checksum = hash_file(path)
    if archive.sha256 not in (None, checksum):
        path.unlink()
        raise TvaError(f"{archive.url} has the SHA-256 {checksum}, not {archive.sha256}; the download was deleted")
    return checksum


def _fetch_parts(archive: Archive, path: Path) -> None:
    """Fetch the parts .001, .002, ... until the server has no more, and join them."""
    split_url, parts = urlsplit(archive.url), list[Path]()
    for number in count(1):
        suffix = f".{number:03d}"
        url = split_url._replace(path=split_url.path.removesuffix(FIRST_PART) + suffix).geturl()
        part = Path(f"{path}{suffix}")
        try:
            if not part.exists():
                _fetch_file(archive.model_copy(update={"url": url}), part)
        except NotFoundError:
            if not parts:
                raise
            break
        parts.append(part)
    with write_atomically(path) as partial, partial.open("wb") as joined:
        for part in parts:
            with part.open("rb") as file:
                shutil.copyfileobj(file, joined)
    for part in [*parts, Path(f"{path}{suffix}.part")]:
        part.unlink()


def _fetch_file(archive: Archive, path: Path) -> None:
    """Download `archive`, and resume after an interruption as long as each attempt makes progress."""
    url, partial = archive.url, Path(f"{path}.part")
    partial.touch()
    while True:
        offset = partial.stat().st_size
        print(f"Downloading {url} from byte {offset}", file=sys.stderr, flush=True)
        try:
            _append_response(archive, partial, offset)
            break
        except requests.RequestException as error:
            if partial.stat().st_size <= offset:
                raise _create_download_error(archive, path, error) from None
    partial.rename(path)


def _create_download_error(archive: Archive, path: Path, error: requests.RequestException) -> TvaError:
    status = None if error.response is None else error.response.status_code
    suggestion = "Run again to continue"
    if archive.token_env and status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        suggestion = f"Accept the data set's terms on its page and put your access token in {archive.token_env}"
    error_type = NotFoundError if status == HTTPStatus.NOT_FOUND else TvaError
    return error_type(f"cannot download {archive.url}: {error}. {suggestion}, or save the file as {path} yourself")


def _get_auth_headers(archive: Archive) -> dict[str, str]:
    """Return the Authorization header, if any. requests drops it on a redirect to another host."""
    token = os.environ.get(archive.token_env or "", "").strip()
    if not re.fullmatch(r"[!-~]*", token):  # requests would quote it in its error
        raise TvaError(
            f"the token in {archive.token_env} contains whitespace or a character that is not printable ASCII"
        )
    return {"Authorization": f"Bearer {token}"} if token else {}


def _append_response(archive: Archive, partial: Path, offset: int) -> None:
    # Ranges count the bytes as sent, so the server must not compress them.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    headers |= _get_auth_headers(archive)
    with requests.get(archive.url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            if response.headers.get("Content-Range") != f"bytes */{offset}":
                _append_response(archive, partial, 0)
            return
        response.raise_for_status()
        with partial.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
            file.writelines(response.iter_content(CHUNK_BYTES))


def _unpack_archive(archive: Archive, path: Path, password: str, directory: Path) -> None:
    directory_mode = stat.S_IMODE(directory.stat().st_mode)
    # bsdtar rejects members with `..` and does not write through symlinks. Without a terminal (in a new session) it
    # reads the password from standard input, which keeps it out of the process list.
    result = subprocess.run(
        ["bsdtar", "-x", "--no-same-owner", "--no-same-permissions", "-f", path.absolute(), "-C", directory],
        input=f"{password}\n",
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )
    _reset_permissions(directory, directory_mode)
    if result.returncode and "passphrase" in result.stderr.lower():
        variable = archive.password_env or "a variable named by the archive's `password_env`"
        raise TvaError(f"cannot decrypt {archive.url}: put the correct password in {variable}")
    if result.returncode:
        reason = result.stderr.strip().partition("\n")[0]
        raise TvaError(f"cannot unpack {archive.url}: {reason}. Delete {path} to download it again")
    for member in directory.rglob("*"):
        if member.is_symlink() and not member.resolve().is_relative_to(directory):
            raise TvaError(f"cannot unpack {archive.url}: {member.relative_to(directory)} links outside the archive")


def _reset_permissions(root: Path, directory_mode: int) -> None:
    """Replace an archive's modes, such as 0600, with those of new files. bsdtar only removes the umask's bits."""
    root.chmod(directory_mode)
    # `Path.walk` lists all symlinks as files, and enters a subdirectory only after its mode has been set.
    for parent, subdirectories, file_names in root.walk():
        for name in subdirectories:
            (parent / name).chmod(directory_mode)
        for name in file_names:
            if not (parent / name).is_symlink():
                (parent / name).chmod(directory_mode & 0o666)
