import pytest

from tests.support.sandbox import Box


@pytest.fixture
def box(tmp_path):
    return Box(tmp_path)
