"""`run`: from a hub id to an answer, in one terminal."""

import os
import select
import signal
import stat
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from lastword.cli.chat import converse
from lastword.cli.connection import private_connection
from lastword.cli.own_repository import Stored, own_repository, precision_option, provide, repository_option
from lastword.cli.serve import lean_imports
from lastword.cli.talk import answer_once, answer_options, as_text, prompt_options, typed_text
from lastword.cli.terminal import meanwhile, note
from lastword.convert.staging import exit_cleanly_on_signals
from lastword.core.errors import ModelError
from lastword.modelfiles.digests import HeadStart

_SILENT_SECONDS = 2


@click.command()
@click.argument("source")
@click.argument("prompt", nargs=-1)
@precision_option
@repository_option
@click.option("--threads", type=click.IntRange(1, 1024), envvar="LASTWORD_THREADS", help="As for serve.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    envvar="LASTWORD_DEVICE",
    help="As for serve.",
)
@prompt_options
@answer_options
def run(
    source: str,
    prompt: tuple[str, ...],
    precision: str | None,
    model_repository: Path | None,
    threads: int | None,
    device: str,
    **options: Any,
) -> None:
    """Chat with SOURCE, or answer PROMPT and what is piped in. It is built first if need be.

    SOURCE is a hub id, a folder, or a name from `lastword ls`.
    """
    exit_cleanly_on_signals()
    text = _whole_prompt(prompt)
    if text is None:
        _drop_prompt_options(options)
    elif not (text or options["suffix"] or options["images"]):
        raise click.UsageError("the prompt is empty")
    stored = provide(model_repository or own_repository(), source, precision)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        _ending_the_process(),
        _serving(stored, device, threads) as address,
        private_connection(address) as server,
    ):
        if text is None:
            converse(server, model=stored.name, **options)
        else:
            answer_once(server, text, model=stored.name, **options)


def _whole_prompt(words: tuple[str, ...]) -> str | None:
    """What is piped in comes first, as a document before the question about it. None asks for a chat."""
    typed = "" if words == ("-",) else typed_text(" ".join(words))
    if not words and sys.stdin.isatty():
        return None
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if typed and not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return typed
    if typed and not select.select([sys.stdin], [], [], _SILENT_SECONDS)[0]:
        note("Waiting for standard input to end. To leave it out, add </dev/null")
    piped = as_text(sys.stdin.buffer.read())
    return f"{piped.rstrip()}\n\n{typed}" if typed and piped.strip() else typed or piped


def _drop_prompt_options(options: dict[str, Any]) -> None:
    for name in ("raw", "suffix", "prefill"):
        if options.pop(name):
            raise click.UsageError(f"--{name} needs a PROMPT")


@contextmanager
def _serving(stored: Stored, device: str, threads: int | None) -> Iterator[str]:
    files = [path for path in stored.folder.iterdir() if path.is_file()]
    head_start = HeadStart(max(files, key=lambda path: path.stat().st_size)) if files else None
    with ExitStack() as stack:
        with meanwhile(f"Loading {stored.name}"):
            with lean_imports():
                from lastword.app.private import private_server
            try:
                address = stack.enter_context(private_server(stored.folder, device, threads, head_start))
            except ModelError as error:
                raise click.ClickException(str(error)) from error
        yield address


@contextmanager
def _ending_the_process() -> Iterator[None]:
    """An ordinary exit would wait for a load in progress, and free ONNX Runtime under a running step."""
    try:
        yield
    except click.ClickException as error:
        error.show()
        _exit(error.exit_code)
    except KeyboardInterrupt:
        click.echo(err=True)
        _exit(128 + signal.SIGINT)
    except BrokenPipeError:  # as under `| head`
        _exit(128 + signal.SIGPIPE)
    except SystemExit as error:
        _exit(error.code if isinstance(error.code, int) else 1)
    except Exception:
        traceback.print_exc()
        _exit(1)
    _exit(0)


def _exit(status: int) -> NoReturn:
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)
