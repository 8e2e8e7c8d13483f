import os

import pytest

from lastword.runtime.devices import check_device


@pytest.fixture(scope="session")
def device():
    """Without a GPU these tests fail. TEST_DEVICE=cpu tries out the tests themselves."""
    check_device(name := os.environ.get("TEST_DEVICE", "cuda"), 0)
    return name
