import pytest

from tests.engine import tiny


@pytest.fixture(scope="module")
def uninterrupted():
    return tiny.results(tiny.train())
