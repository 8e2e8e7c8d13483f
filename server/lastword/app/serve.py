"""A server's life: listen, load, serve until a signal, drain, exit."""

import asyncio
import functools
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn

from lastword.app.credentials import Credentials
from lastword.app.drain import Signals, drain
from lastword.app.greeting import greet
from lastword.app.listening import listen_for_grpc, listen_for_http, listen_for_probes
from lastword.app.options import Options, StartupError
from lastword.app.telemetry import start_tracing
from lastword.hosting.runner import Supervision
from lastword.hosting.worker import TimeSlicer
from lastword.kernels import installed_kernels
from lastword.modelfiles.digests import HeadStart
from lastword.observe.logs import RequestLog, configure_logging
from lastword.observe.metrics import Metrics
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.catalog import Catalog
from lastword.repository.repository import BUILT_IN, Loader, Policy, Repository
from lastword.rpc.load_reports import LoadReports
from lastword.rpc.server import create_server
from lastword.rpc.triton.statistics import Statistics
from lastword.runtime.devices import choose_device
from lastword.runtime.load import GraphFile
from lastword.service.calls import CallTracker, Observer
from lastword.service.inference import Inference
from lastword.service.models import Models
from lastword.system.cpus import allowed_cpus, default_threads
from lastword.system.pinning import format_list

log = logging.getLogger(__name__)

_LAST_SPANS_SECONDS = 1.5
_MUTUAL_TLS_CONNECTION_SECONDS = 60.0


async def serve(
    options: Options, open_graph: Callable[[Path], GraphFile], head_start: HeadStart | None
) -> NoReturn:
    stderr = configure_logging(options.log_format)
    signals = Signals()

    credentials = Credentials(options)
    catalog = Catalog(loads_on_demand=options.load_on_demand, strict_readiness=options.strict_readiness)
    load = functools.partial(
        load_version, hardware=_hardware(options), open_graph=open_graph, head_start=head_start
    )
    repository = _repository(options, catalog, load)
    metrics, statistics, reports = Metrics(catalog, stderr), Statistics(catalog), LoadReports(catalog)
    tracing = start_tracing()
    recorders: list[Observer] = [RequestLog(), tracing] if tracing else [RequestLog()]
    tracker = CallTracker(catalog, credentials.keys, [metrics, statistics, reports], recorders)
    inference = Inference(catalog, repository, tracker, metrics.gaps_of)
    models = Models(catalog, repository, tracker)
    server = create_server(catalog, tracker, inference, models, statistics, reports, _connection_age(options))

    address = listen_for_grpc(server, options, credentials)
    probes = listen_for_probes(options, catalog, metrics)
    await server.start()
    log.info("listening for gRPC on %s and for probes on %s", address, probes)
    url = None
    if options.http_port is not None:
        from lastword.http.gateway import Gateway  # only now, since aiohttp costs time and memory

        gateway = Gateway(catalog, tracker, inference, models, metrics.scrape, options.cors_origin)
        url = await listen_for_http(gateway, options, credentials)
        log.info("listening for HTTP on %s", url)

    async def look_after_models() -> None:
        await repository.start_up()
        greet(catalog, options, address, url)
        await repository.maintain()

    chores = [_in_background(look_after_models()), _in_background(credentials.keep_fresh(catalog))]
    await signals.stop.wait()
    await drain(options, catalog, tracker, signals.hurry)
    for chore in chores:
        chore.cancel()
    await asyncio.gather(*chores, return_exceptions=True)
    _exit(tracing.flush if tracing else None)


def _repository(options: Options, catalog: Catalog, load: Loader) -> Repository:
    policy = Policy(
        root=options.root,
        built_in={} if options.model_repository else BUILT_IN,
        control_mode=options.model_control_mode,
        startup_models=options.startup_models,
        poll_seconds=options.repository_poll_secs,
        idle_unload_seconds=options.idle_unload_seconds,
        offline=options.offline,
        selection=options.selection,
    )
    try:
        return Repository(
            policy, catalog, load, Supervision(TimeSlicer(), options.step_timeout_seconds, catalog.announce)
        )
    except OSError as error:
        raise StartupError(f"cannot read {policy.root}: {error.strerror}") from error


def _hardware(options: Options) -> Hardware:
    choice, threads, cpus = (
        choose_device(options.device),
        options.threads or default_threads(),
        allowed_cpus(),
    )
    log.info("running on %s with %d threads, since %s", choice.device, threads, choice.reason)
    if options.cpus is not None or options.numa_node is not None:
        log.info("pinned to CPUs %s", format_list(cpus))
    if threads > len(cpus):
        log.warning("%d threads will spin against each other: lower --threads to %d", threads, len(cpus))
    self_check, is_automatic = options.self_check == "on", options.device == "auto"
    return Hardware(choice.device, threads, installed_kernels(), self_check, is_automatic)


def _connection_age(options: Options) -> float | None:
    """gRPC checks a client's certificate only as it connects, so a removed authority's must not stay long."""
    if options.max_connection_age is None and options.tls_client_ca:
        return _MUTUAL_TLS_CONNECTION_SECONDS
    return options.max_connection_age


def _in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    async def reporting() -> None:
        try:
            await work
        except Exception:
            log.exception("a background task died")

    return asyncio.create_task(reporting())


def _exit(flush_spans: Callable[[], None] | None) -> NoReturn:
    """An ordinary exit would wait for a load in progress, and free ONNX Runtime under a running step."""
    flushing = threading.Thread(target=flush_spans)
    flushing.start()
    flushing.join(_LAST_SPANS_SECONDS)
    log.info("stopped")
    logging.shutdown()
    os._exit(0)
