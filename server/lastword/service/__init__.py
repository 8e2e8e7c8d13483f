"""What a front may call: the services, the keys, and the few names below that describe their state.

A front converts to and from the messages of `lastword.v1`, and adds no behaviour of its own. Nothing here
knows a transport.
"""

from lastword.hosting.call import Call
from lastword.hosting.load import Load
from lastword.hosting.version import Version
from lastword.repository.catalog import Catalog, State
from lastword.requests.model import Embedder

__all__ = ["Call", "Catalog", "Embedder", "Load", "State", "Version"]
