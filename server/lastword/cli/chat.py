"""`chat`, and the conversation that it shares with `run`."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import click
import grpc

from lastword.cli.connection import Connection, with_connection
from lastword.cli.talk import (
    CutShort,
    Stopped,
    answer_options,
    as_text,
    make_request,
    model_option,
    note_unsent_picture,
    opening,
    read_image,
    show,
    typed_text,
    user_message,
)
from lastword.cli.terminal import note
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

_OLLAMAS_COMMANDS = ("/set", "/show", "/load", "/save")
_HELP = "Ctrl-C stops an answer. /clear starts again, /image FILE shows a picture, and Ctrl-D or /bye leaves."


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@model_option
@answer_options
@with_connection
def chat(server: Connection, name: str | None, model: str, **options: Any) -> None:
    """Chat with a server's model. Ctrl-C stops an answer, /clear starts again, and Ctrl-D leaves."""
    converse(server, model=name or model, **options)


def converse(server: Connection, system: str | None, images: Sequence[bytes], **options: Any) -> None:
    """`images` go with the first message."""
    _check_can_chat(server, options["model"])
    history: list[pb.Message] = []
    for line in _typed_lines() if sys.stdin.isatty() else _piped_lines():
        word, _, rest = line.partition(" ")
        try:
            if line in ("/bye", "/exit", "/quit"):
                return
            if line in ("/help", "/?") or word in _OLLAMAS_COMMANDS:
                note(_HELP)
            elif line == "/clear":
                history, images = [], []
            elif word == "/image":
                images = [*images, read_image(_path_in(rest))]
                note("[it goes with your next message]")
            else:
                if not images:
                    note_unsent_picture(line, "/image FILE")
                turn, images = user_message(line, images), []
                request = make_request(messages=[*opening(system), *history, turn], **options)
                history = _exchange(server, request, [*history, turn])
        except click.ClickException as error:
            if not sys.stdin.isatty():
                raise
            note(f"[{error.message}{'; this turn is forgotten' * isinstance(error, CutShort)}]")
        except grpc.RpcError as error:
            if not sys.stdin.isatty():
                raise
            note(f"Error: {server.explain(error)}. This turn is forgotten.")


def _exchange(server: Connection, request: pb.GenerateRequest, history: list[pb.Message]) -> list[pb.Message]:
    """Gives the history with the answer, and without the messages that no longer fit the context."""
    request.overflow = pb.OVERFLOW_DROP_MESSAGES
    try:
        done = show(server, request)
    except Stopped as stopped:
        if not sys.stdin.isatty():
            raise
        note("\n[stopped]" if stopped.text else "\n[stopped; this turn is forgotten]")
        return (
            [*history, pb.Message(role="assistant", content=stopped.text)] if stopped.text else history[:-1]
        )
    return [*history[done.usage.dropped_message_count :], pb.Message(role="assistant", content=done.text)]


def _check_can_chat(server: Connection, model: str) -> None:
    """Better to hear of a wrong address or model now than after typing. Every template can render this."""
    request = pb.TokenizeRequest(model=model, messages=[user_message("Hi", ())])
    try:
        InferenceServiceStub(server.channel).Tokenize(request, metadata=server.metadata)
    except grpc.RpcError as error:
        server.check_generates(model, error, needs_template=True)
        raise


def _path_in(text: str) -> str:
    """A terminal quotes the name of a file that is dropped on it."""
    with suppress(ValueError):
        if len(words := shlex.split(text)) == 1:
            return words[0]
    return text.strip()


def _piped_lines() -> Iterator[str]:
    return filter(None, (as_text(line).strip() for line in sys.stdin.buffer))


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # which gives `input` editing and history

        if "libedit" not in str(readline.__doc__):
            readline.parse_and_bind("set enable-bracketed-paste on")  # pasted lines make one message
    note(_HELP)
    while True:
        try:
            if line := typed_text(input("> ")).strip():
                yield line
        except KeyboardInterrupt:  # it may have been meant for an answer that had just ended
            note("\n[Ctrl-D or /bye leaves]")
        except click.ClickException as error:
            note(f"[{error.message}]")
        except EOFError:
            click.echo(err=True)
            return
