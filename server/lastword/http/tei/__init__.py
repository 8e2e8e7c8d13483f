"""The routes of Hugging Face's Text Embeddings Inference (TEI).

Its clients name no model, so each route is also under /models/NAME, which such a client takes as the address.
"""

from dataclasses import replace
from functools import partial
from http import HTTPStatus

from lastword.core.errors import Refusal
from lastword.http.body import Json
from lastword.http.exchange import Dialect, Route
from lastword.http.status import cause_of, status_of
from lastword.http.tei import embeddings, info, predictions, ranks, root
from lastword.http.tei.jobs import MODEL_PATH, run

_ERROR_TYPES = {
    HTTPStatus.TOO_MANY_REQUESTS: "Overloaded",
    HTTPStatus.INTERNAL_SERVER_ERROR: "Backend",
    HTTPStatus.SERVICE_UNAVAILABLE: "Unhealthy",
}

_OWN = (
    Route("POST", "/embed", partial(run, embeddings.read_dense), "Embed"),
    Route("POST", "/embed_sparse", partial(run, embeddings.read_sparse), "Embed"),
    Route("POST", "/similarity", partial(run, embeddings.read_similarity), "Embed"),
    Route("POST", "/predict", partial(run, predictions.read_predictions), "Classify"),
    Route("GET", "/info", info.describe),
    Route("POST", "/", root.infer, "Embed"),
)
_OTHERS_AT_THE_ROOT = (
    Route("POST", "/rerank", partial(run, ranks.read_ranks), "Rerank"),
    Route("POST", "/tokenize", info.tokenize, "Tokenize"),
    Route("GET", "/health", info.health, needs_key=False),
)


def _error_body(refusal: Refusal) -> Json:
    kind = _ERROR_TYPES.get(status_of(refusal), "Validation")
    return {"error": str(refusal), "error_type": kind, "lastword": cause_of(refusal)}


TEI = Dialect(
    prefix="/models/",
    routes=(
        *_OWN,
        *(replace(route, path=MODEL_PATH + route.path) for route in (*_OTHERS_AT_THE_ROOT, *_OWN)),
        Route("POST", MODEL_PATH, root.infer, "Embed"),
    ),
    error=_error_body,
)
