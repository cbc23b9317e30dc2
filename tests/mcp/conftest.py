import pytest
from workspace.assistants import new_project


@pytest.fixture
def project(tmp_path):
    with new_project(tmp_path) as project:
        yield project
