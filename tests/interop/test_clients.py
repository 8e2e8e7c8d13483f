"""One set of scenarios, which every client runs against real servers. `-k LANGUAGE` selects one client.

They are collected here, as one file, so that one worker runs them all. Each client's checks rebuild it in
place, which would break a driver that another worker was starting. The servers start only once, too.
"""

# ruff: noqa: F403, I001 (they run in this order)

from tests.interop.scenarios.common import *
from tests.interop.scenarios.streams import *
from tests.interop.scenarios.resumes import *
from tests.interop.scenarios.embeddings import *
from tests.interop.scenarios.credentials import *
from tests.interop.scenarios.balancing import *
from tests.interop.scenarios.other_replicas import *
from tests.interop.scenarios.connecting import *
from tests.interop.scenarios.outages import *
from tests.interop.scenarios.replies import *
from tests.interop.scenarios.scores import *
from tests.interop.scenarios.images import *
from tests.interop.scenarios.real_model import *
from tests.interop.scenarios.fleet import *
from tests.interop.scenarios.packages import *
