import gc
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from lastword.app.head_start import begin_hashing
from lastword.app.options import Options, StartupError
from lastword.cli.sources import with_sources
from lastword.core.errors import ModelError
from lastword.modelfiles.layout import PRECISIONS
from lastword.system.pinning import PinningError, pin

_Command = Callable[..., None]

_YOUNG_COLLECTIONS = 100  # for each full one. With Python's 10, a burst of calls sets off several in a row.


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return seconds


class _ListedText(click.types.StringParamType):
    envvar_list_splitter = ","


class _Origin(_ListedText):
    name = "origin"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        """As a browser would spell it."""
        origin = str(value).strip().lower().removesuffix("/")
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^\s/?#@*]+", origin, re.ASCII):
            self.fail(f"{value!r} is neither '*' nor an origin such as https://app.example.com.", param, ctx)
        return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


_WAIT, _PERIOD = _Seconds(0, 2e6), _Seconds(0, 2e6, min_open=True)  # gRPC's milliseconds are an int32
_FILE = click.Path(dir_okay=False, path_type=Path)
_PORT = click.IntRange(0, 65535)


def _flag(name: str, **details: Any) -> Callable[[_Command], _Command]:
    variable = "LASTWORD_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, **details)


def _default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lastword")


@click.command(epilog="Each flag can also be set in the environment: --grpc-port is LASTWORD_GRPC_PORT.")
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@_flag(
    "--model-repository",
    type=click.Path(path_type=Path),
    help="The folder of models. By default your own for a SOURCE, or the built-in ones in --cache-dir.",
)
@_flag("--precision", type=click.Choice(PRECISIONS, case_sensitive=False), help="Of each SOURCE's weights.")
@_flag(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=_default_cache_dir,
    show_default="~/.cache/lastword",
    help="Where the built-in models are kept.",
)
@_flag("--offline", is_flag=True, help="Make any download that a model needs an error.")
@_flag(
    "--model-control-mode",
    type=click.Choice(["none", "explicit", "poll"], case_sensitive=False),
    default="none",
    help="Whether models change never, by LoadModel and UnloadModel, or with their folders.",
)
@_flag(
    "--load-model",
    type=_ListedText(),
    multiple=True,
    help="A model to load at start-up, or '*'. May be repeated.",
)
@_flag("--load-on-demand", is_flag=True, help="Load a model when a request first names it.")
@_flag(
    "--idle-unload-seconds",
    type=_PERIOD,
    help="Unload a model that was loaded on demand after this long unused.",
)
@_flag("--repository-poll-secs", type=_PERIOD, default=15, help="The time between looks at the repository.")
@_flag(
    "--strict-readiness",
    type=bool,
    default=True,
    help="Be ready only if every model of start-up can serve. With false, one model is enough.",
)
@_flag("--host", default="127.0.0.1", help="The address to listen on.")
@_flag("--grpc-port", type=_PORT, default=8001, help="0 picks a free port.")
@_flag("--metrics-port", type=_PORT, default=8002, help="For /metrics, /livez and /readyz.")
@_flag(
    "--http-port",
    type=_PORT,
    help="Also serve the OpenAI, Anthropic, llama.cpp, Ollama, TEI and Cohere routes, and a playground.",
)
@_flag(
    "--cors-origin",
    type=_Origin(),
    multiple=True,
    help="A web origin whose pages may call --http-port, or '*'. May be repeated.",
)
@_flag("--max-connection-age", type=_WAIT, help="After this long, gRPC clients are told to connect anew.")
@_flag(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    help="For models whose config.pbtxt names none.",
)
@_flag(
    "--self-check",
    type=click.Choice(["on", "off"], case_sensitive=False),
    default="on",
    help="Serve a model on CUDA only if it gives the CPU's numbers at load.",
)
@_flag("--threads", type=click.IntRange(1, 1024), help="By default one for each core, within the CPU quota.")
@_flag("--cpus", metavar="LIST", help="Run only on these CPUs, listed as for taskset: 0-3,8.")
@_flag("--numa-node", type=click.IntRange(0), metavar="N", help="Run only on this NUMA node's CPUs.")
@_flag(
    "--step-timeout-seconds", type=_PERIOD, default=60, help="A step this long means that its engine is hung."
)
@_flag(
    "--drain-delay-seconds", type=_WAIT, default=0, help="After SIGTERM, how long to go on accepting calls."
)
@_flag("--drain-seconds", type=_WAIT, default=25, help="After that, how long answers have to finish.")
@_flag("--api-key", type=_ListedText(), multiple=True, help="KEY or 'NAME KEY'. May be repeated.")
@_flag("--api-key-file", type=_FILE, help="A KEY or NAME KEY on each line.")
@_flag("--admin-key-file", type=_FILE, help="The same, for keys that may also load and unload.")
@_flag("--tls-cert", type=_FILE, help="The server's certificate chain, in PEM.")
@_flag("--tls-key", type=_FILE, help="Its private key.")
@_flag("--tls-client-ca", type=_FILE, help="Demand client certificates from this authority.")
@_flag(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="Of the log.",
)
@click.pass_obj  # a program that embeds the command may bring its own kind of GraphFile
def serve(open_graph: Any, /, sources: tuple[str, ...], precision: str | None, **flags: Any) -> None:
    """Serve each SOURCE, which is built first if need be, or else a whole repository.

    A SOURCE is a hub id, a folder, or a name from `lastword ls`.
    """
    options = Options(**flags)
    _check_combinations(options)
    _check_no_guard_is_blank(options)
    _pin(options)
    options = with_sources(options, sources, precision)
    os.environ.setdefault("PROMETHEUS_DISABLE_CREATED_SERIES", "true")

    with lean_imports():
        head_start = begin_hashing(options)
        import asyncio

        from lastword.app.serve import serve as run
        from lastword.runtime.load import GraphFile

    try:
        asyncio.run(run(options, open_graph or GraphFile, head_start))
    except (StartupError, ModelError) as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def lean_imports() -> Iterator[None]:
    """Modules stay for good. To search them for garbage would slow the start, and later stall a step."""
    # These libraries would each start a thread for every core, to compete with the model's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
        gc.enable()


def _pin(options: Options) -> None:
    """Before the large imports, so that their memory is near those CPUs too."""
    try:
        if options.cpus is not None or options.numa_node is not None:
            pin(options.cpus, options.numa_node)
    except PinningError as error:
        raise click.UsageError(str(error)) from error


def _check_no_guard_is_blank(options: Options) -> None:
    """click takes an empty variable for an unset one, so a secret that never came would open the server."""
    for name in ("api_key", "api_key_file", "admin_key_file", "tls_cert", "tls_key", "tls_client_ca"):
        if (variable := f"LASTWORD_{name.upper()}") in os.environ and not getattr(options, name):
            raise click.UsageError(f"{variable} is empty: give it a value, or unset it")


def _check_combinations(options: Options) -> None:
    if bool(options.tls_cert) != bool(options.tls_key) or (options.tls_client_ca and not options.tls_cert):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key")
    if options.load_model and options.model_control_mode != "explicit" and not options.load_on_demand:
        raise click.UsageError("--load-model needs --model-control-mode explicit or --load-on-demand")
    if options.idle_unload_seconds and not options.load_on_demand:
        raise click.UsageError("--idle-unload-seconds needs --load-on-demand")
    if options.cors_origin and options.http_port is None:
        raise click.UsageError("--cors-origin needs --http-port")
