"""Tokenize and Detokenize."""

from lastword.core import limits
from lastword.core.errors import invalid
from lastword.core.limits import check_count
from lastword.requests.checks import check_text_size, check_token_ids
from lastword.requests.conversation import Conversation
from lastword.requests.model import Model
from lastword.requests.template_variables import check_chat_fields
from lastword.requests.tools import read_tools
from lastword.system.stopping import may_stop
from lastword.text.stitching import with_offsets
from lastword.v1 import inference_pb2 as pb


def tokenize(proto: pb.TokenizeRequest, model: Model, key_digest: bytes = b"") -> pb.TokenizeResponse:
    if proto.messages:
        if proto.text:
            raise invalid("messages", "cannot be set together with text: set one")
        conversation = Conversation(proto, read_tools(proto.tools, model), model, key_digest=key_digest)
        return pb.TokenizeResponse(token_ids=conversation.encode())
    check_chat_fields(proto)
    check_text_size("text", len(proto.text.encode()), model)
    response = pb.TokenizeResponse()
    for token_id, start, end in with_offsets(model.tokenizer, proto.text):
        may_stop()
        response.token_ids.append(token_id)
        response.offsets.add(start=start, end=end)
    return response


def detokenize(proto: pb.DetokenizeRequest, model: Model) -> pb.DetokenizeResponse:
    check_count("token_ids", proto.token_ids, limits.prompt_bytes(model.context_length))
    check_token_ids("token_ids", proto.token_ids, model.vocabulary)
    return pb.DetokenizeResponse(text=model.tokenizer.decode(proto.token_ids))
