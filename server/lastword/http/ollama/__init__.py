"""Ollama's routes for running and listing models. Those that change the repository are left to `pull`."""

from lastword.http.exchange import Dialect, Route
from lastword.http.ollama import embeddings, generation, models
from lastword.http.ollama.replies import error_body

OLLAMA = Dialect(
    prefix="/api/",
    routes=(
        Route("POST", "/api/generate", generation.complete, "Generate"),
        Route("POST", "/api/chat", generation.chat, "Generate"),
        Route("POST", "/api/embed", embeddings.embed_many, "Embed"),
        Route("POST", "/api/embeddings", embeddings.embed_one, "Embed"),
        Route("GET", "/api/tags", models.tags),
        Route("POST", "/api/show", models.show),
        Route("GET", "/api/ps", models.loaded),
        Route("GET", "/api/version", models.api_version),
    ),
    error=error_body,
    stream_type="application/x-ndjson",
)
