"""A server inside a command, for that command alone.

It has a thread for its event loop, and a Unix socket in a folder that no other user can enter. So it takes no
port, needs no network, and cannot outlive its command.
"""

import asyncio
import functools
import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from lastword.core.errors import ModelError
from lastword.hosting.runner import Supervision
from lastword.hosting.worker import TimeSlicer
from lastword.kernels import installed_kernels
from lastword.modelfiles.digests import HeadStart
from lastword.modelfiles.layout import Selected
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.catalog import Catalog
from lastword.repository.repository import Loader, Policy, Repository
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.server import create_server
from lastword.rpc.triton.statistics import Statistics
from lastword.runtime.devices import choose_device
from lastword.service.calls import CallTracker
from lastword.service.inference import Inference
from lastword.service.keys import Keys
from lastword.service.models import Models
from lastword.system.cpus import default_threads
from lastword.system.scratch import scratch_folder

_STEP_SECONDS = 86400.0  # nothing would restart it, and Ctrl-Z or a laptop's sleep makes a step long
_LONGEST_FOLDER = 64  # a socket's whole path may have about 100 bytes


@contextmanager
def private_server(
    version_folder: Path, device: str, threads: int | None, head_start: HeadStart | None
) -> Iterator[str]:
    """Gives the address once that version is ready. Its threads run until the process ends."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("lastword.repository.reconciler").disabled = True  # its failure is raised below
    hardware = Hardware(
        choose_device(device).device,
        threads or default_threads(),
        installed_kernels(),
        is_automatic=device == "auto",
    )
    load = functools.partial(load_version, hardware=hardware, head_start=head_start)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="server", daemon=True).start()
    parent = tempfile.gettempdir()
    with scratch_folder(Path(parent if len(parent.encode()) <= _LONGEST_FOLDER else "/tmp"), 0o700) as folder:
        address = f"unix:{folder}/socket"
        _server = asyncio.run_coroutine_threadsafe(_start(version_folder, load, address), loop).result()
        yield address


async def _start(version_folder: Path, load: Loader, address: str) -> grpc.aio.Server:
    name, catalog = version_folder.parent.name, Catalog()
    policy = Policy(
        root=version_folder.parents[1],
        built_in={},
        control_mode="none",
        startup_models=(name,),
        poll_seconds=0,
        idle_unload_seconds=None,
        offline=True,
        selection={name: Selected(versions=(int(version_folder.name),))},
    )
    repository = Repository(policy, catalog, load, Supervision(TimeSlicer(), _STEP_SECONDS, catalog.announce))
    tracker = CallTracker(catalog, Keys(guard_every_call=False), [], [])
    inference = Inference(catalog, repository, tracker, lambda call: lambda gap: None)
    models = Models(catalog, repository, tracker)
    server = create_server(
        catalog, tracker, inference, models, Statistics(catalog), LoadReports(catalog), None
    )
    server.add_insecure_port(address)
    await server.start()
    await repository.start_up()
    if failure := catalog.entries[name].failure:
        raise ModelError(f"{name} cannot be loaded: {failure}")
    return server
