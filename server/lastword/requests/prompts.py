"""From each of the ways to give a prompt to its token ids, made to fit as `overflow` says."""

import dataclasses
import itertools
from collections.abc import Sequence

from lastword.core.errors import Reason, Refusal, TooLong, invalid
from lastword.core.limits import check_range
from lastword.requests import overflow
from lastword.requests.checks import check_text_size, check_token_ids
from lastword.requests.conversation import Conversation
from lastword.requests.model import Generator, Model
from lastword.requests.overflow import Prompt
from lastword.requests.pictures import Placed, check_image_count, read_picture, widened
from lastword.requests.template_variables import check_chat_fields
from lastword.requests.tools import Tool
from lastword.system.stopping import may_stop
from lastword.text.long_texts import WHOLE_CHARACTERS, Ends, Reading
from lastword.text.truncation import kept_of_pair
from lastword.v1 import inference_pb2 as pb

_PROMPT_FIELDS = ("prompt", "prompt_token_ids", "messages", "parts")


def read_prompt(
    proto: pb.GenerateRequest,
    tools: Sequence[Tool],
    max_tokens: int,
    model: Generator,
    key_digest: bytes = b"",
) -> Prompt:
    field = _only_prompt_field(proto)
    _check_overflow(proto, field, model)
    longest = _longest(proto, max_tokens, model)
    is_cut = proto.overflow in (pb.OVERFLOW_TRUNCATE, pb.OVERFLOW_SHIFT)
    ends = Ends(model.context_length + 1, model.context_length if is_cut else 0)
    conversation = (
        Conversation(proto, tools, model, ends, key_digest=key_digest) if field == "messages" else None
    )
    if proto.HasField("suffix"):
        prompt = _infill(proto, longest, ends, model)
    elif conversation and proto.overflow == pb.OVERFLOW_DROP_MESSAGES:
        prompt = overflow.drop_messages(conversation, longest)
    else:
        token_ids, pictures = (
            conversation.encode_with_pictures() if conversation else _raw(proto, ends, model)
        )
        if proto.overflow and token_ids:
            check_token_ids(field, token_ids, model.vocabulary)  # also those that are about to be cut
            prompt = _truncated(proto, token_ids, pictures, conversation, max_tokens, model)
        else:
            _check_length(proto, field, len(token_ids), max_tokens, model)  # before millions are copied
            prompt = Prompt(tuple(token_ids), pictures)
    _check_length(proto, field, len(prompt.token_ids), max_tokens, model)
    check_token_ids(field, prompt.token_ids, model.vocabulary)
    if conversation is None:
        return prompt
    return dataclasses.replace(prompt, stable_tokens=max(0, len(prompt.token_ids) - conversation.tail_length))


def _only_prompt_field(proto: pb.GenerateRequest) -> str:
    given = [field for field in _PROMPT_FIELDS if getattr(proto, field)]
    if not (given or proto.suffix):
        raise invalid("prompt", f"is empty: set one of {', '.join(_PROMPT_FIELDS)}")
    if len(given) > 1:
        raise invalid(given[1], f"cannot be set together with {given[0]}: set exactly one")
    field = given[0] if given else "prompt"
    check_chat_fields(proto)
    if proto.HasField("suffix") and field != "prompt":
        raise invalid("suffix", f"goes with prompt, not with {field}")
    return field


def _check_overflow(proto: pb.GenerateRequest, field: str, model: Model) -> None:
    if proto.overflow not in pb.Overflow.values():
        raise invalid("overflow", f"must be one of {', '.join(pb.Overflow.keys())}, not {proto.overflow}")
    if proto.overflow == pb.OVERFLOW_DROP_MESSAGES and field != "messages":
        raise invalid("overflow", f"cannot drop messages from {field}: use OVERFLOW_TRUNCATE")
    if proto.overflow == pb.OVERFLOW_SHIFT and proto.HasField("suffix"):
        raise invalid("overflow", "cannot shift a prompt that has a suffix: use OVERFLOW_TRUNCATE")
    check_range("keep_tokens", proto.keep_tokens, 0, model.context_length - 2)
    if proto.HasField("max_input_tokens"):
        check_range("max_input_tokens", proto.max_input_tokens, proto.keep_tokens + 1)
        if not proto.overflow:
            raise invalid("max_input_tokens", "has no effect without overflow")


def _longest(proto: pb.GenerateRequest, max_tokens: int, model: Model, kept: int = 0) -> int:
    fitting = overflow.longest_prompt(model.context_length, max_tokens, kept)
    return min(fitting, proto.max_input_tokens or fitting)


def _check_length(proto: pb.GenerateRequest, field: str, count: int, max_tokens: int, model: Model) -> None:
    if not count:
        raise invalid(field, "comes to no tokens: give the model something to continue")
    if count > (longest := model.context_length - bool(max_tokens)):
        fault = "leaves no room for an answer" if max_tokens else "does not fit"
        about = "about " if _may_be_estimated(proto) else ""
        raise TooLong(
            f"{field} comes to {about}{count:,} tokens, which {fault} in a context of "
            f"{model.context_length:,}: send at most {longest:,}",
            field,
            model.context_length,
            count,
        )


def _may_be_estimated(proto: pb.GenerateRequest) -> bool:
    is_long = not proto.prompt_token_ids and proto.ByteSize() > WHOLE_CHARACTERS
    return is_long and not any(part.HasField("image") for each in proto.messages for part in each.parts)


def _raw(proto: pb.GenerateRequest, ends: Ends, model: Model) -> tuple[Sequence[int], list[Placed]]:
    if proto.prompt:
        check_text_size("prompt", len(proto.prompt.encode()), model)
        return ends.encode(model.tokenizer, proto.prompt, add_special_tokens=True), []
    return _from_parts(proto.parts, ends, model) if proto.parts else (proto.prompt_token_ids, [])


def _from_parts(parts: Sequence[pb.Part], ends: Ends, model: Model) -> tuple[list[int], list[Placed]]:
    check_text_size("parts", sum(part.ByteSize() - part.image.ByteSize() for part in parts), model)
    check_image_count("parts", sum(part.HasField("image") for part in parts), model)
    # All but ids at the very start get the BOS that a prompt would.
    token_ids = [] if parts[0].HasField("token_id") else model.tokenizer.leading_ids
    pictures = []
    for index, part in enumerate(parts):
        may_stop()
        match part.WhichOneof("kind"):
            case "text":
                token_ids += ends.encode(model.tokenizer, part.text)
            case "token_id":
                token_ids.append(part.token_id)
            case "image":
                picture = read_picture(f"parts[{index}].image", part.image, model)
                own_ids = model.tokenizer.encode(picture.text, add_special_tokens=False)
                own_ids, (placed,) = widened(own_ids, [picture])
                pictures.append(placed.moved(len(token_ids)))
                token_ids += own_ids
            case _:
                raise invalid(f"parts[{index}]", "needs text, token_id or image")
    return token_ids, pictures


def _truncated(
    proto: pb.GenerateRequest,
    token_ids: Sequence[int],
    pictures: Sequence[Placed],
    conversation: Conversation | None,
    max_tokens: int,
    model: Model,
) -> Prompt:
    if proto.HasField("keep_tokens"):
        kept = min(proto.keep_tokens, len(token_ids))
    else:
        room = min(model.context_length - 1, proto.max_input_tokens or model.context_length)
        kept = min(_preamble_length(token_ids, conversation, model), room // 2)
    prompt = overflow.truncate(token_ids, kept, _longest(proto, max_tokens, model, kept), pictures)
    shifts = proto.overflow == pb.OVERFLOW_SHIFT
    return overflow.with_shifts(prompt, kept, model.context_length) if shifts else prompt


def _preamble_length(token_ids: Sequence[int], conversation: Conversation | None, model: Model) -> int:
    """What a model does badly without: all that comes before a conversation's first turn, or a BOS."""
    if conversation is None:
        return int(model.tokenizer.is_control(token_ids[0]))
    pairs = zip(token_ids, conversation.preamble(), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _infill(proto: pb.GenerateRequest, longest: int, ends: Ends, model: Generator) -> Prompt:
    """Truncating cuts the two ends that are far from the gap."""
    if model.infill is None:
        raise Refusal(
            Reason.UNSUPPORTED_BY_MODEL,
            f"{model.name} has no fill-in-the-middle tokens, such as <|fim_prefix|>: leave suffix unset",
            field="suffix",
        )
    check_text_size("prompt", len(proto.prompt.encode()) + len(proto.suffix.encode()), model)
    prefix, suffix = (ends.encode(model.tokenizer, text) for text in (proto.prompt, proto.suffix))
    whole = model.infill.prompt(prefix, suffix)
    if not proto.overflow or len(whole) <= longest:
        return Prompt(tuple(whole))
    first, second = (Reading(model.tokenizer, text) for text in (proto.prompt, proto.suffix))
    before, after = kept_of_pair(first, second, room=max(0, longest - len(model.infill.prompt([], []))))
    token_ids = model.infill.prompt(prefix[len(prefix) - before :], suffix[:after])
    return Prompt(tuple(token_ids), truncated_count=len(whole) - len(token_ids))
