"""Calls on their way from tokens to deltas, in every format, broken off and resumed everywhere."""

import asyncio
import dataclasses
import json
import random

import pytest

from lastword.core.endings import Ending, StopReason
from lastword.core.events import Admitted
from lastword.engine.generate.sequence import Sequence
from lastword.hosting.answer_stream import AnswerStream
from lastword.hosting.call import Call
from lastword.requests.resume import resume
from lastword.v1 import inference_pb2 as pb
from tests.support.answers import model_of, outcome_of, request_of
from tests.support.chats import LLAMA, QWEN, hermes, llama
from tests.support.constrained import compiler, spelling_ids
from tests.support.formats import FORMATS
from tests.support.schemas import record
from tests.support.server import streamed_calls
from tests.support.smollm import EOS

TOOLS = {"save": record(text={"type": ["string", "integer"]}, more={}), "clock": {}}
ARGUMENTS = {"text": '12 "é"\\\n<|"\n</para🦉', "more": {"a": [1.5, None]}}
_JSON = json.dumps(ARGUMENTS, ensure_ascii=False)
_XML = (
    f"<tool_call>\n<function=save>\n<parameter=text>\n{ARGUMENTS['text']}\n</parameter>\n"
    "<parameter=more>\n{'a': [1.5, None], 'a': 'again'}\n</parameter>\n</function>\n</tool_call>\n"
)
_PYTHON = r"""save(text='12 "\xe9"\\\n<|"\n</para\ud83e\udd89', more={"a": [1.5, None]})"""
_LISTED = f'[{{"name": "save", "arguments": {_JSON}}}, {{"name": "clock", "arguments": {{}}}}]'
CALLS = {
    "hermes": f"{hermes('save', ARGUMENTS)}\n{hermes('clock', {})}",
    "llama": llama("save", ARGUMENTS),
    "smollm3": f"{hermes('save', ARGUMENTS)}\n{hermes('clock', {})}",
    "granite": f"<|tool_call|>{_LISTED}",
    "qwen_xml": _XML + FORMATS["qwen_xml"].clock,
    "qwen_coder": _XML + FORMATS["qwen_coder"].clock,
    "mistral": f"[TOOL_CALLS]save[ARGS]{_JSON}{FORMATS['mistral'].clock}",
    "mistral_list": f"[TOOL_CALLS]{_LISTED}",
    "gemma": f'<|tool_call>call:save{{text:<|"|>{ARGUMENTS["text"]}<|"|>,more:{{a:[1.5,null]}}}}<tool_call|>',
    "lfm2": f"<|tool_call_start|>[{_PYTHON}, clock()]<|tool_call_end|>",
    "olmo": f"<function_calls>{_PYTHON}\nclock()</function_calls>",
    "harmony": f"<|channel|>commentary to=functions.save<|message|>{_JSON}",
}
TEMPLATES = {"hermes": QWEN, "llama": LLAMA} | {name: each.template for name, each in FORMATS.items()}


class Replica:
    """Streams the answer whose ids are given, as if an engine had drawn them."""

    def __init__(self, model):
        self.model = model
        self.constrained = request_of(model, TOOLS, max_tokens=60_000, sampling={"temperature": 0})
        self.request = dataclasses.replace(self.constrained, constraint=None)  # it costs most of the time

    def stream(self, ids, have=(), reads=lambda: True, reason=StopReason.TOOL_CALLS):
        """Gives the deltas after those that the caller has, and `done`. `reads` says if it keeps up."""
        have_ids = [token_id for delta in have for token_id in delta.token_ids]
        have = {"token_ids": have_ids, "text_byte_count": sum(len(delta.text.encode()) for delta in have)}
        request, so_far = resume(pb.GenerateRequest(resume=have), self.request, self.model)
        stream = AnswerStream(request, so_far, self.model, Call("Generate", ""), lambda gap: None)
        sequence = Sequence(request, self.model.context_length, self.model.tokenizer.token_bytes)
        sequence.catch_up()

        async def write():
            stream.receive(Admitted(request, 0), 1)
            for token_id in ids[len(have_ids) :]:
                stream.receive(sequence.accept(token_id)[0], 1)
                if reads():
                    await asyncio.sleep(0)
            stream.end(Ending(reason))

        async def read():
            return [response async for response in stream.responses()]

        async def both():
            return (await asyncio.gather(write(), read()))[1]

        _, *deltas, last = asyncio.run(both())
        return [each.delta for each in deltas], last.done


@pytest.fixture(scope="module")
def replicas(tokenizer):
    models = {name: model_of(tokenizer, template, eos_ids=[EOS]) for name, template in TEMPLATES.items()}
    for model in models.values():
        vars(model)["constraints"] = compiler()
    return {name: Replica(model) for name, model in models.items()}


def by_character(deltas):
    return [(delta.kind, character) for delta in deltas for character in delta.text]


@pytest.mark.parametrize("name", TEMPLATES)
def test_wherever_a_stream_breaks_no_piece_is_repeated_or_lost(replicas, name):
    rng, replica = random.Random(name), replicas[name]
    text = (FORMATS[name].thought if name in FORMATS else "") + CALLS[name]
    assert outcome_of(replica.model, replica.constrained, text) == "TOOL_CALLS"
    ids = spelling_ids(text, rng)
    deltas, done = replica.stream(ids)
    assert (done.text, json.loads(done.tool_calls[0].arguments)) == (text, ARGUMENTS)
    for cut in range(len(deltas) + 1):
        have = deltas[:cut]
        if cut % 3 == 1:  # and again, in other deltas
            more, _ = replica.stream(ids, have, reads=lambda: rng.random() < 0.4)
            have += more[: rng.randint(1, 3)]
        rest, again = replica.stream(ids, have, reads=lambda: rng.random() < 0.2)
        assert streamed_calls(have + rest) == list(again.tool_calls) == list(done.tool_calls)
        assert (by_character(have + rest), again.text) == (by_character(deltas), text)


@pytest.mark.parametrize("name", ["hermes", "qwen_xml", "gemma", "lfm2"])
def test_a_call_that_is_cut_short_keeps_its_pieces_and_can_be_finished(replicas, name):
    replica, ids = replicas[name], spelling_ids(CALLS[name], random.Random(name))
    _, done = replica.stream(ids)
    for count in range(len(ids)):
        deltas, early = replica.stream(ids[:count], reads=lambda: False, reason=StopReason.TIME_LIMIT)
        streamed = streamed_calls(deltas)
        assert early.text == "".join(delta.text for delta in deltas)
        assert list(early.tool_calls) in (streamed, streamed[:-1])
        if "\ufffd" not in early.text:  # which is never taken back
            assert streamed_calls(deltas + replica.stream(ids, deltas)[0]) == list(done.tool_calls)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("filler", ["a", " "])
def test_a_long_string_comes_as_it_is_written(replicas, tokenizer, name, filler):
    text = CALLS[name][: CALLS[name].index("12 ") + 3] + filler * 500
    ids = tokenizer.encode(text, add_special_tokens=False)
    [call] = streamed_calls(replicas[name].stream(ids, reason=StopReason.SHUTDOWN)[0])
    assert (call.name, call.arguments) == ("save", '{"text": "12 ' + filler * 500)


def test_a_long_value_that_had_to_be_held_comes_in_deltas_of_a_legal_size(replicas, tokenizer):
    key = "*" * 1_100_000
    stars = max(tokenizer.encode("*" * 64, add_special_tokens=False), key=tokenizer.token_bytes)
    head, tail = (
        tokenizer.encode(text, add_special_tokens=False)
        for text in ("<|tool_call>call:save{text:1,more:{", ":2}}<tool_call|>")
    )
    ids = [*head, *[stars] * (len(key) // len(tokenizer.token_bytes(stars))), *tail]
    deltas, done = replicas["gemma"].stream(ids, reads=lambda: False)
    assert streamed_calls(deltas) == list(done.tool_calls)
    assert max(delta.ByteSize() for delta in deltas) < 1 << 20 < len(done.tool_calls[0].arguments)
