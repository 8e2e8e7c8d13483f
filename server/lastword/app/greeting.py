"""What a person who has just started a server sees: a command to try."""

import json
import logging
import sys
import threading
from contextlib import suppress
from pathlib import Path

from lastword.app.options import Options
from lastword.repository.catalog import Catalog
from lastword.requests.model import Generator

log = logging.getLogger(__name__)

_QUESTION = "Why is the sky blue?"


def greet(catalog: Catalog, options: Options, address: str, url: str | None) -> None:
    if catalog.is_ready:
        log.info("start-up is over: ready")
    else:
        log.warning("start-up is over: not ready, since %s", catalog.why_unready)

    # The commands would not work as they stand on a guarded server, and would spoil a JSON log.
    is_guarded = options.api_key or options.api_key_file or options.tls_cert
    model = next((runner.model for runner in catalog.runners if isinstance(runner.model, Generator)), None)
    if model is None or is_guarded or options.log_format == "json":
        return
    proto = (
        {"messages": [{"role": "user", "content": _QUESTION}]}
        if model.chat_template
        else {"prompt": _QUESTION}
    )
    request = json.dumps({"model": model.name, **proto})
    program = Path(sys.argv[0]).with_name("lastword") if sys.argv[0].endswith("lastword") else "lastword"
    route = "/v1/chat/completions" if model.chat_template else "/v1/completions"
    over_http = f"  curl {url}{route} -d '{request}'\n\nOr open {url} in a browser.\n" if url else ""
    advice = (
        "\nTry one of these:\n\n"
        f"  {program} generate --address {address} --model {model.name} '{_QUESTION}'\n"
        f"  grpcurl -plaintext -d '{request}' {address} lastword.v1.InferenceService/Generate\n"
        f"{over_http}"
    )
    threading.Thread(target=_show, args=[advice], daemon=True).start()


def _show(text: str) -> None:
    """Standard output may be a pipe that is full or closed."""
    with suppress(OSError):
        print(text, flush=True)
