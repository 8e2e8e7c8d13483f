"""`generate` and `chat`. The answer goes to standard output, and all else to standard error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import grpc

from lastword.cli.connection import Connection, with_connection
from lastword.system.files import decode_text
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_INT32 = click.IntRange(-(2**31), 2**31 - 1)


class _CutShort(click.ClickException):
    """An answer that a script must not take for a match."""


def _not_empty(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value == "":
        raise click.BadParameter("it is empty, and so would constrain nothing")
    return value


def _file(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    _not_empty(context, option, path)
    try:
        text = None if path is None else decode_text(Path(path).read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        raise click.BadParameter(str(error)) from error
    if text is not None and not text.strip():
        raise click.BadParameter(f"{path} is empty, and so would constrain nothing")
    return text


def _inline_or_file(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    return value if value and value.lstrip().startswith("{") else _file(context, option, value)


_OPTIONS = (
    click.option("--model", default="", show_default=False, help="Needed if the server has several."),
    click.option("--system", help="A system message."),
    click.option("--max-tokens", type=_INT32, metavar="INTEGER", help="The longest answer."),
    click.option(
        "--max-reasoning-tokens", type=_INT32, metavar="INTEGER", help="Close a thought at this length."
    ),
    click.option("--reasoning-effort", metavar="LEVEL", help="none, low, medium or high."),
    click.option("--stop", multiple=True, help="Text that ends the answer. May be repeated."),
    click.option("--temperature", type=float, help="0 always takes the likeliest token."),
    click.option("--top-k", type=_INT32, metavar="INTEGER", help="Draw from this many tokens."),
    click.option("--top-p", type=float, help="Draw from the tokens that make up this probability."),
    click.option(
        "--json-schema", metavar="JSON|FILE", callback=_inline_or_file, help="The answer matches it."
    ),
    click.option("--regex", callback=_not_empty, help="The answer matches this regular expression."),
    click.option(
        "--grammar", metavar="FILE", callback=_file, help="The answer is in this Lark or GBNF grammar."
    ),
    click.option("--choice", multiple=True, help="A text that the answer may be. May be repeated."),
    click.option("--seed", type=click.IntRange(0, 2**64 - 1), metavar="INTEGER", help="Repeats an answer."),
)


def _answer_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("prompt", required=False)
@click.option("--raw", is_flag=True, help="Continue PROMPT as it is, without the model's chat template.")
@click.option("--suffix", help="Fill in between PROMPT and this text. Implies --raw.")
@click.option("--prefill", help="The start of the answer, from which the model goes on.")
@_answer_options
@with_connection
def generate(
    server: Connection, prompt: str | None, raw: bool, system: str | None, prefill: str | None, **options: Any
) -> None:
    """Stream the answer to PROMPT, or to standard input."""
    raw = raw or options["suffix"] is not None
    if raw and (system or prefill):
        flag = "--system" if system else "--prefill"
        raise click.UsageError(f"{flag} needs the chat template, which --raw leaves out")
    text = _as_text(
        sys.stdin.buffer.read() if prompt in (None, "-") else str(prompt).encode(errors="surrogateescape")
    )
    if not (text or options["suffix"]):
        raise click.UsageError("the prompt is empty")
    try:
        if not raw:
            request = _request(messages=[*_opening(system), pb.Message(role="user", content=text)], **options)
            if prefill:
                request.messages.add(role="assistant", content=prefill)
                request.continue_final_message = True
            _show(server, request)
            return
    except grpc.RpcError as error:
        # A base model has no template, and can only continue.
        if system or prefill or error.code() is not grpc.StatusCode.FAILED_PRECONDITION:
            raise
    _show(server, _request(prompt=text, **options))


@click.command()
@_answer_options
@with_connection
def chat(server: Connection, system: str | None, **options: Any) -> None:
    """Talk with a model. Ctrl-C stops an answer, /clear forgets the conversation, and Ctrl-D leaves."""
    messages = _opening(system)
    # Better to hear of a wrong address or model now than after typing.
    InferenceServiceStub(server.channel).Tokenize(
        pb.TokenizeRequest(model=options["model"]), metadata=server.metadata
    )
    for line in _lines():
        if line == "/clear":
            messages = _opening(system)
            continue
        turn = pb.Message(role="user", content=line)
        try:
            request = _request(messages=[*messages, turn], **options)
            request.overflow = pb.OVERFLOW_DROP_MESSAGES
            done = _show(server, request)
            first = len(_opening(system))
            del messages[first : first + done.usage.dropped_message_count]
            messages += [turn, pb.Message(role="assistant", content=done.text)]
        except KeyboardInterrupt:
            _note("\n[stopped; this turn is forgotten]")
        except _CutShort as error:
            if not sys.stdin.isatty():
                raise
            _note(f"[{error.message}; this turn is forgotten]")
        except grpc.RpcError as error:
            if not sys.stdin.isatty():
                raise
            _note(f"Error: {server.explain(error)}. /clear starts again.")


def _lines() -> Iterator[str]:
    if not sys.stdin.isatty():
        yield from filter(None, (_as_text(line).strip() for line in sys.stdin.buffer))
        return
    with suppress(ImportError):
        import readline  # noqa: F401 (gives `input` editing and history)
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if line := _as_text(input("> ").encode(errors="surrogateescape")).strip():
                yield line
    click.echo(err=True)


def _as_text(data: bytes) -> str:
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        raise click.ClickException(f"the prompt is not UTF-8, from byte {error.start} on") from error


def _opening(system: str | None) -> list[pb.Message]:
    return [pb.Message(role="system", content=system)] if system else []


def _request(
    model: str,
    max_tokens: int | None,
    max_reasoning_tokens: int | None,
    reasoning_effort: str | None,
    stop: tuple[str, ...],
    json_schema: str | None,
    regex: str | None,
    grammar: str | None,
    choice: tuple[str, ...],
    suffix: str | None = None,
    prompt: str = "",
    messages: list[pb.Message] | None = None,
    **sampling: Any,
) -> pb.GenerateRequest:
    return pb.GenerateRequest(
        model=model,
        max_tokens=max_tokens,
        max_reasoning_tokens=max_reasoning_tokens,
        reasoning_effort=reasoning_effort or "",
        stop=stop,
        json_schema=json_schema or "",
        regex=regex or "",
        grammar=grammar or "",
        choices=pb.Choices(values=choice) if choice else None,
        suffix=suffix,
        prompt=prompt,
        messages=messages,
        sampling=pb.Sampling(**sampling),
    )


def _show(server: Connection, request: pb.GenerateRequest) -> pb.Done:
    call = InferenceServiceStub(server.channel).Generate(request, metadata=server.metadata)
    try:
        for response in call:
            # A model's words must not be able to drive the terminal.
            text = response.delta.text
            shown = _TERMINAL_CONTROLS.sub("", text) if sys.stdout.isatty() else text
            click.echo(shown.encode(sys.stdout.encoding, "replace"), nl=False)
            if response.HasField("done"):
                print(flush=True)
                _note(_summary(response.done))
    finally:
        call.cancel()
    is_constrained = request.json_schema or request.regex or request.grammar or request.choices.values
    if is_constrained and response.done.stop_reason != pb.STOP_REASON_CONSTRAINT_COMPLETE:
        raise _CutShort("the answer ended before it matched its constraint")
    return response.done


def _summary(done: pb.Done) -> str:
    count, seconds = done.usage.completion_token_count, done.timings.decode.ToTimedelta().total_seconds()
    parts = [
        pb.StopReason.Name(done.stop_reason).removeprefix("STOP_REASON_"),
        f"{count} token{'s' * (count != 1)}",
    ]
    if count > 1 and seconds:
        parts.append(f"{(count - 1) / seconds:.1f} tokens/s")
    if dropped := done.usage.dropped_message_count:
        parts.append(f"{dropped} old messages forgotten")
    wait = done.timings.queue.ToMilliseconds() + done.timings.prefill.ToMilliseconds()
    return f"[{', '.join(parts)}, began after {wait} ms, seed {done.seed}]"


def _note(text: str) -> None:
    click.secho(text, dim=True, err=True)
