"""Plays the Hugging Face hub on loopback, with one model and perhaps an adapter."""

import hashlib
import http.server
import json
import os
import threading

from tests.support.server import run_lastword

HUB_ID, ADAPTER_ID, COMMIT = "owner/model", "owner/adapter", "a" * 40


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self, folder, home, adapter=None):
        """It serves the files of `folder`. Its pulls keep their cache and their repository in `home`."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.adapter, self.home = folder, adapter, home
        self.snapshot = home / "cache/models--owner--model/snapshots" / COMMIT
        self.refusals = 0
        """How many more requests get a 429."""
        self.sizes = {}
        """What the listing claims, for files that are not to be their true size."""
        self.listing_count = 0
        self.paths = []
        """Of all requests."""

    @property
    def fetched_weights(self):
        return {path.split("/", 5)[-1] for path in self.paths if path.endswith((".safetensors", ".bin"))}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def env(self, offline=False):
        return os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "NO_PROXY": "127.0.0.1",
            "HF_HOME": str(self.home),
            "HF_HUB_CACHE": str(self.home / "cache"),
            "HF_HUB_OFFLINE": str(int(offline)),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "XDG_DATA_HOME": str(self.home / "data"),
        }

    def pull(self, source=HUB_ID, *flags, offline=False):
        repository = ("--model-repository", self.home / "repository")
        return run_lastword("pull", source, *flags, *repository, env=self.env(offline))


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        status, body = self._answer()
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest(), "Retry-After": 0}
        for name, value in (headers | {"X-Repo-Commit": COMMIT}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def _answer(self):
        hub = self.server
        hub.paths.append(self.path)
        hub_id, folder = (ADAPTER_ID, hub.adapter) if ADAPTER_ID in self.path else (HUB_ID, hub.folder)
        is_listing = self.path.startswith(f"/api/models/{hub_id}")
        hub.listing_count += is_listing
        if hub.refusals:
            hub.refusals -= 1
            return 429, b""
        if hub_id not in self.path.lower():
            return 404, b""
        files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
        if is_listing:
            siblings = [
                {"rfilename": name, "size": hub.sizes.get(name) or path.stat().st_size}
                for name, path in files.items()
            ]
            return 200, json.dumps({"id": hub_id, "sha": COMMIT, "siblings": siblings}).encode()
        path = files.get(self.path.split("/", 5)[-1])
        return (200, path.read_bytes()) if path else (404, b"")

    def log_message(self, *arguments):
        pass
