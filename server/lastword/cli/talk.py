"""`generate`, and what `chat` and `run` share with it. Only the answer goes to standard output."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import grpc

from lastword.cli.connection import Connection, all_of, with_connection
from lastword.cli.terminal import harmless, note
from lastword.core.errors import quoted
from lastword.core.limits import MESSAGE_BYTES
from lastword.system.files import decode_text
from lastword.v1 import inference_pb2 as pb
from lastword.v1.inference_pb2_grpc import InferenceServiceStub

_LONGEST_PATH = 1024
_PICTURE_NAME = re.compile(r"""[^\s'"]+\.(?:png|jpe?g|webp|gif)\b""", re.IGNORECASE)


class CutShort(click.ClickException):
    """An answer that a script must not take for a match."""


class Stopped(KeyboardInterrupt):
    def __init__(self, text: str) -> None:
        self.text = text
        """Of the answer so far, without its thoughts, which may be unclosed."""


def _int32(text: str) -> int:
    """A function, since --help would print an IntRange's ends."""
    return int(click.IntRange(-(2**31), 2**31 - 1)(text))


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


def read_image(path: str) -> bytes:
    """The server decodes it, and says if it is no picture."""
    if "://" in path:
        raise click.ClickException(f"{path} is a URL: save the picture, and give its file")
    try:
        with open(os.path.expanduser(path), "rb") as file:  # noqa: PTH111, PTH123
            data = file.read(MESSAGE_BYTES + 1)
    except OSError as error:
        raise click.ClickException(f"cannot read {quoted(path)}: {error.strerror}") from error
    if not 0 < len(data) <= MESSAGE_BYTES:
        raise click.ClickException(f"{path} is empty or too large: a request holds {MESSAGE_BYTES >> 20} MiB")
    return data


def note_unsent_picture(text: str, remedy: str) -> None:
    """Ollama sends a picture that a prompt names. Here a model would make up what it shows."""
    for word in text.split():
        found = len(word) < _LONGEST_PATH and _PICTURE_NAME.search(word)
        if found and os.path.isfile(os.path.expanduser(found[0])):  # noqa: PTH111, PTH113
            note(f"[only the name of {quoted(found[0])} is sent: to show the picture, use {remedy}]")
            return


model_option = click.option(
    "--model", default="", show_default=False, help="Needed if the server has several."
)
prompt_options = all_of(
    click.option("--raw", is_flag=True, help="Continue PROMPT as it is, without the model's chat template."),
    click.option("--suffix", help="Fill in between PROMPT and this text. Implies --raw."),
    click.option("--prefill", help="The start of the answer, from which the model goes on."),
)
answer_options = all_of(
    click.option("--system", help="A system message."),
    click.option(
        "--image",
        "images",
        metavar="FILE",
        multiple=True,
        callback=lambda context, option, paths: [read_image(path) for path in paths],
        help="A picture, for a model that can see. May be repeated.",
    ),
    click.option("--max-tokens", type=_int32, metavar="INTEGER", help="The longest answer."),
    click.option(
        "--max-reasoning-tokens", type=_int32, metavar="INTEGER", help="Close a thought at this length."
    ),
    click.option("--reasoning-effort", metavar="LEVEL", help="none, low, medium or high."),
    click.option("--stop", multiple=True, help="Text that ends the answer. May be repeated."),
    click.option("--temperature", type=float, help="0 always takes the likeliest token."),
    click.option("--top-k", type=_int32, metavar="INTEGER", help="Draw from this many tokens."),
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


@click.command()
@click.argument("prompt", required=False)
@model_option
@prompt_options
@answer_options
@with_connection
def generate(server: Connection, prompt: str | None, **options: Any) -> None:
    """Stream the answer to PROMPT, or to standard input."""
    if prompt is None and sys.stdin.isatty():
        note(
            "Type the prompt, and then Ctrl-D on a line of its own. For a conversation, use `lastword chat`."
        )
    text = as_text(sys.stdin.buffer.read()) if prompt in (None, "-") else typed_text(str(prompt))
    if not (text or options["suffix"] or options["images"]):
        raise click.UsageError("the prompt is empty")
    answer_once(server, text, **options)


def answer_once(
    server: Connection,
    text: str,
    raw: bool,
    system: str | None,
    prefill: str | None,
    images: Sequence[bytes],
    **options: Any,
) -> None:
    raw = raw or options["suffix"] is not None
    given = {"--system": system, "--prefill": prefill, "--image": images}
    needs_template = next((flag for flag, value in given.items() if value), None)
    if raw and needs_template:
        raise click.UsageError(f"{needs_template} needs the chat template, which --raw leaves out")
    if not images:
        note_unsent_picture(text, "--image FILE")
    request = make_request(prompt=text, **options)
    if not raw:
        request = make_request(messages=[*opening(system), user_message(text, images)], **options)
    if prefill:
        request.messages.add(role="assistant", content=prefill)
        request.continue_final_message = True
    try:
        show(server, request)
    except grpc.RpcError as error:
        server.check_generates(request.model, error, needs_template=False)
        # A base model has no template, and can only continue.
        if raw or needs_template or error.code() is not grpc.StatusCode.FAILED_PRECONDITION:
            raise
        if "has no chat template" not in (error.details() or ""):
            raise
        show(server, make_request(prompt=text, **options))


def as_text(data: bytes) -> str:
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        raise click.ClickException(
            f"the prompt is not UTF-8, from byte {error.start} on: give text, and any picture with --image"
        ) from error


def typed_text(text: str) -> str:
    return as_text(text.encode(errors="surrogateescape"))


def opening(system: str | None) -> list[pb.Message]:
    return [pb.Message(role="system", content=system)] if system else []


def user_message(text: str, images: Sequence[bytes]) -> pb.Message:
    if not images:
        return pb.Message(role="user", content=text)
    pictures = [pb.MessagePart(image=pb.Image(data=data)) for data in images]
    return pb.Message(role="user", parts=[*pictures, *([pb.MessagePart(text=text)] if text else [])])


def make_request(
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


def show(server: Connection, request: pb.GenerateRequest) -> pb.Done:
    call = InferenceServiceStub(server.channel).Generate(request, metadata=server.metadata)
    prose: list[str] = []
    try:
        for response in call:
            text, is_prose = response.delta.text, response.delta.kind == pb.TEXT_KIND_PROSE
            prose += [text] * is_prose
            if text and sys.stdout.isatty():
                text = harmless(text) if is_prose else click.style(harmless(text), dim=True)
            click.echo(text.encode(sys.stdout.encoding, "replace"), nl=False)
            if response.HasField("done"):
                print(flush=True)
                note(_summary(response.done))
    except KeyboardInterrupt:
        raise Stopped("".join(prose)) from None
    finally:
        call.cancel()
    is_constrained = request.json_schema or request.regex or request.grammar or request.choices.values
    if is_constrained and response.done.stop_reason != pb.STOP_REASON_CONSTRAINT_COMPLETE:
        raise CutShort("the answer ended before it matched its constraint")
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
