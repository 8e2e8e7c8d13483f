"""The routes of llama.cpp's server, apart from those that it shares with OpenAI."""

from lastword.http.body import EVENT_STREAM
from lastword.http.exchange import Dialect, Route
from lastword.http.llama_cpp import completion, server, text
from lastword.http.llama_cpp.errors import error_body

LLAMA_CPP = Dialect(
    prefix="/",
    routes=(
        Route("POST", "/completion", completion.complete, "Generate"),
        Route("POST", "/completions", completion.complete, "Generate"),
        Route("POST", "/infill", completion.infill, "Generate"),
        Route("POST", "/embedding", text.embedding, "Embed"),
        Route("POST", "/embeddings", text.embedding, "Embed"),
        Route("POST", "/tokenize", text.tokenize, "Tokenize"),
        Route("POST", "/detokenize", text.detokenize, "Detokenize"),
        Route("POST", "/apply-template", text.apply_template, "Tokenize"),
        Route("GET", "/props", server.props),
        Route("GET", "/slots", server.slots),
        Route("GET", "/metrics", server.metrics),
        Route("GET", "/health", server.health, needs_key=False),
        Route("GET", "/v1/health", server.health, needs_key=False),
    ),
    error=error_body,
    stream_type=EVENT_STREAM,
)
