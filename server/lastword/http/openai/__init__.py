"""OpenAI's routes, with the extensions that vLLM and llama.cpp have made common."""

from functools import partial

from lastword.http.body import EVENT_STREAM
from lastword.http.exchange import Dialect, Route
from lastword.http.openai import chat, completions, embeddings, models, responses
from lastword.http.openai.errors import error_body

OPENAI = Dialect(
    prefix="/v1/",
    routes=(
        Route("POST", "/v1/chat/completions", chat.complete, "Generate"),
        Route("POST", "/v1/chat/completions/input_tokens", chat.count_tokens, "Tokenize"),
        Route("POST", "/chat/completions", partial(chat.complete, continues=True), "Generate"),
        Route(
            "POST", "/chat/completions/input_tokens", partial(chat.count_tokens, continues=True), "Tokenize"
        ),
        Route("POST", "/v1/completions", completions.complete, "Generate"),
        Route("POST", "/v1/responses", responses.create, "Generate"),
        Route("POST", "/v1/responses/input_tokens", responses.count_tokens, "Tokenize"),
        Route("POST", "/responses", responses.create, "Generate"),
        Route("POST", "/responses/input_tokens", responses.count_tokens, "Tokenize"),
        Route("POST", "/v1/embeddings", embeddings.create, "Embed"),
        Route("POST", "/v1/rerank", embeddings.rerank, "Rerank"),
        Route("POST", "/rerank", embeddings.rerank, "Rerank"),
        Route("POST", "/v1/reranking", embeddings.rerank, "Rerank"),
        Route("POST", "/reranking", embeddings.rerank, "Rerank"),
        Route("GET", "/v1/models", models.list_all),
        Route("GET", "/models", models.list_all),
        Route("GET", "/v1/models/{name:.+}", models.retrieve),
    ),
    error=error_body,
    stream_type=EVENT_STREAM,
)
