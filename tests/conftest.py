import os
from pathlib import Path

import pytest
from hypothesis import settings

from tva.executables import ensure_executable

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    directory = Path(os.environ.get("TVA_SHARED", Path(__file__).parents[2] / "shared"))
    if not directory.is_dir():
        pytest.skip(f"no reference material at {directory}: set TVA_SHARED")
    return directory.resolve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Only one Slurm cluster can run per machine, so the `slurm` tests share one xdist worker."""
    for item in items:
        if item.get_closest_marker("slurm"):
            item.add_marker(pytest.mark.xdist_group("slurm"))


def pytest_sessionstart():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    ensure_executable("ffmpeg")
    ensure_executable("bsdtar")
