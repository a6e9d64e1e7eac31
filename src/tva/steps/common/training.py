"""Resume training from the last epoch of an earlier attempt."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tva.steps.common.context import JobContext, log


@contextmanager
def open_resume_path(job: JobContext, weights_path: Path) -> Iterator[Path]:
    """Yield the path of the training state, which is removed if it is corrupt, and once the block has succeeded."""
    path = job.directory / f"resume-{job.get_attempt_key(weights_path)}.pt"
    if path.exists() and _is_corrupt_archive(path):
        log.warning("%s is corrupt, so training starts again", path)
        path.unlink()
    yield path
    path.unlink(missing_ok=True)


def _is_corrupt_archive(path: Path) -> bool:
    """torch writes a CRC for each tensor, but does not check it."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.testzip() is not None
    return True
