import pytest
from worker.bench import Host


@pytest.fixture
def host():
    return Host()
