"""Whether and how hard a model should think, under each dialect's names."""

import json

from lastword.core.errors import invalid
from lastword.http import unsupported
from lastword.http.fields import Fields
from lastword.v1 import inference_pb2 as pb

_KINDS = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}
_SWITCHES = {"enable_thinking": True, "thinking": True}


def read_reasoning(fields: Fields, proto: pb.GenerateRequest) -> None:
    """Chat has a field for the effort, and Responses an object. Many providers have borrowed Anthropic's."""
    reasoning = fields.inner("reasoning")
    unsupported.refuse(reasoning, unsupported.REASONING)
    reasoning.skip("summary", "generate_summary", "context")  # the whole thought is given
    efforts = reasoning.text("effort", becomes="reasoning_effort"), fields.text("reasoning_effort")
    if all(efforts) and len(set(efforts)) > 1:
        raise invalid("reasoning_effort", "differs from reasoning.effort: set one")
    proto.reasoning_effort = max(efforts)
    if budget := reasoning.take("max_tokens", becomes="max_reasoning_tokens"):
        proto.max_reasoning_tokens = budget.integer()
    if (thinking := fields.take("thinking")) and isinstance(thinking.raw, bool):
        switch_thinking(proto, is_on=thinking.raw)
    elif thinking:
        read_thinking(thinking.fields(), proto)


def read_thinking(thinking: Fields, proto: pb.GenerateRequest) -> None:
    """Anthropic's object. It comes after the effort and the template's variables."""
    if not (kind := thinking.take("type")):
        return
    switch_thinking(proto, is_on=(is_on := _KINDS[kind.one_of(*_KINDS)]))
    if not is_on:
        thinking.rename("reasoning_effort", kind.path)
    if budget := thinking.take("budget_tokens", becomes="max_reasoning_tokens"):
        proto.max_reasoning_tokens = budget.integer()


def switch_thinking(proto: pb.GenerateRequest, *, is_on: bool) -> None:
    """On is at the template's own level, unless the request has named one."""
    if not is_on:
        proto.reasoning_effort = "none"
    elif not proto.reasoning_effort:
        variables = _SWITCHES | json.loads(proto.chat_template_kwargs_json or "{}")
        proto.chat_template_kwargs_json = json.dumps(variables, ensure_ascii=False)
