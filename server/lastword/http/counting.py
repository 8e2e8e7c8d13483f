"""The prompt that a chat would run, for the routes that count or show it."""

from collections.abc import Sequence

from lastword.http.exchange import Exchange
from lastword.v1 import inference_pb2 as pb


async def prompt_ids(exchange: Exchange, chat: pb.GenerateRequest) -> Sequence[int]:
    known = pb.TokenizeRequest.DESCRIPTOR.fields_by_name
    shared = {field.name: value for field, value in chat.ListFields() if field.name in known}
    proto = pb.TokenizeRequest(request_id=exchange.request_id, **shared)
    return (await exchange.services.inference.tokenize(proto, exchange.headers)).token_ids
