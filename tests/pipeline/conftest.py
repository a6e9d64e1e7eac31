import pytest
from project import Project


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("a study's folder"))
    project.records = project.run()
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy of a study that has run to its end."""
    return finished.copy(tmp_path)
