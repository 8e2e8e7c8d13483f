import pytest

from tests.interop.tools import LONG_PATIENCE
from tests.support import server

pytest.register_assert_rewrite("tests.trained.chats")


@pytest.fixture(autouse=True, scope="module")
def long_patience():
    """A slow disk takes minutes to load gigabytes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(server, "PATIENCE", LONG_PATIENCE)
        yield
