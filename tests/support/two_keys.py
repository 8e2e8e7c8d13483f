"""A server with a key that misbehaves, and another that must not suffer for it."""

from contextlib import contextmanager

from tests.support.gateway import Gateway

HOG, OTHER = ({"authorization": f"Bearer {key}"} for key in ("hog", "other"))


@contextmanager
def serving_two_keys(root, **options):
    """Its own calls have the other key."""
    with Gateway(root, "--threads", 1, "--api-key", "hog", "--api-key", "other", **options) as server:
        server.metadata = tuple(OTHER.items())
        yield server
        assert "Traceback" not in server.log
