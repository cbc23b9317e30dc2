from pathlib import Path

import pytest
from lab import Lab

REPOSITORY = Path(__file__).resolve().parent.parent


@pytest.fixture
def lab():
    return Lab()


@pytest.fixture
def repository():
    return REPOSITORY
