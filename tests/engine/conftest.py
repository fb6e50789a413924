import pytest

from tests.engine import tiny


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    with tiny.quick_compilation():
        yield


@pytest.fixture(scope="module")
def uninterrupted(quick_compilation):
    return tiny.results(tiny.train())
