"""Keys and certificates: read at start-up, and again when their files change.

A file that says who may call is believed even when it is broken or gone: whoever it no longer names is out.
Only the server's own certificate outlives a bad change, since it lets nobody in.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lastword.app.https import HttpsContext
from lastword.app.key_lines import read_key_file, read_key_flags
from lastword.app.options import Options, StartupError
from lastword.repository.catalog import Catalog
from lastword.rpc.tls import Certificates
from lastword.service.keys import Keys
from lastword.system.files import decode_text

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5

_Contents = list[bytes | str]
"""For each file its bytes, or why it cannot be read."""


class Credentials:
    def __init__(self, options: Options) -> None:
        self.keys = Keys(guard_every_call=bool(options.api_key or options.api_key_file))
        self.certificates: Certificates | None = None
        self.https: HttpsContext | None = None
        self._client_ca: _Contents = []
        self._watched: list[_WatchedFiles] = []
        if options.api_key:
            try:
                self.keys.replace("flags", read_key_flags(options.api_key))
            except ValueError as error:
                raise StartupError(f"a value of --api-key or LASTWORD_API_KEY {error}") from error
        if options.api_key_file:
            self._watch_keys(options.api_key_file, is_admin=False)
        if options.admin_key_file:
            self._watch_keys(options.admin_key_file, is_admin=True)
        if options.tls_cert and options.tls_key:
            self.certificates = Certificates(options.tls_cert, options.tls_key, options.tls_client_ca)
            if options.http_port is not None:
                self.https = HttpsContext(options.tls_cert, options.tls_key)
            meanwhile = "the old stays in force"
            self._watched.append(_WatchedFiles(self.certificates.paths, self._replace_tls, meanwhile))

    async def keep_fresh(self, catalog: Catalog) -> None:
        reader = ThreadPoolExecutor(1, "credentials")  # its own, so that no caller can delay a removal
        while self._watched:
            await asyncio.sleep(_LOOK_SECONDS)
            for files in self._watched:
                files.consider(await asyncio.get_running_loop().run_in_executor(reader, files.read))
            if catalog.admits_nobody != self.keys.admit_nobody:
                catalog.admits_nobody = self.keys.admit_nobody
                catalog.announce()

    def _replace_tls(self, contents: _Contents) -> None:
        try:
            for holder in (self.certificates, self.https):
                if holder:
                    holder.replace([_readable(content) for content in contents])
            self._client_ca = contents[2:]
        finally:
            # A listener cannot be left with no authority, so the old one's clients are stopped after it.
            is_stale = self._client_ca and self._client_ca != contents[2:]
            self.keys.lockout = "the server cannot check clients' certificates for now" if is_stale else None
            if is_stale:
                log.error("every call is refused until the new --tls-client-ca can be used")

    def _watch_keys(self, path: Path, *, is_admin: bool) -> None:
        source = "admin file" if is_admin else "file"

        def replace(contents: _Contents) -> None:
            self.keys.replace(source, [])
            keys, complaints = read_key_file(decode_text(_readable(contents[0])), is_admin=is_admin)
            self.keys.replace(source, keys)
            if complaints or not keys:
                raise ValueError(complaints[0] if complaints else "there is no key in it")

        file = _WatchedFiles([path], replace, meanwhile="only the keys on its good lines, if any, are valid")
        if path.is_file():  # a pipe, as from the shell's <(...), can be read only once
            self._watched.append(file)


class _WatchedFiles:
    """Goes by contents, not times, since Kubernetes replaces a secret by swapping a link."""

    def __init__(self, paths: Sequence[Path], apply: Callable[[_Contents], None], meanwhile: str) -> None:
        self._paths = paths
        self._apply = apply
        self._meanwhile = meanwhile
        self._names = ", ".join(map(str, paths))
        self._seen = self._tried = self.read()
        if problem := self._try(self._seen):
            raise StartupError(f"cannot use {self._names}: {problem}")

    def read(self) -> _Contents:
        return [_read(path) for path in self._paths]

    def consider(self, contents: _Contents) -> None:
        """Applies a change once two looks in a row agree, so that a half-written key is never valid."""
        before, self._seen = self._seen, contents
        if contents != before or contents == self._tried:
            return
        self._tried = contents
        if problem := self._try(contents):
            log.error("cannot use the new %s, so %s: %s", self._names, self._meanwhile, problem)
        else:
            log.info("read %s again", self._names)

    def _try(self, contents: _Contents) -> str | None:
        try:
            self._apply(contents)
        except UnicodeDecodeError:
            return "it is not text"
        except Exception as error:  # of any kind, since the watch must go on
            return str(error)
        return None


def _read(path: Path) -> bytes | str:
    try:
        return path.read_bytes()
    except OSError as error:
        return str(error.strerror)


def _readable(content: bytes | str) -> bytes:
    if isinstance(content, str):
        raise ValueError(content)
    return content
