"""Who may call. Keys are kept only as digests, and compared in constant time."""

import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import dataclass

from lastword.core.errors import Reason, Refusal


@dataclass(frozen=True)
class Key:
    name: str
    digest: bytes
    is_admin: bool = False


NOBODY = Key("", b"")


class Keys:
    def __init__(self, *, guard_every_call: bool) -> None:
        self.guard_every_call = guard_every_call
        """Settled by the flags, so that losing the last key opens nothing. Admin keys alone do not set it."""
        self.lockout: str | None = None
        """Why nobody may call for now, whatever their key."""
        self._by_source: dict[str, Sequence[Key]] = {}

    @property
    def admit_nobody(self) -> bool:
        """Admins aside."""
        return bool(self.lockout) or (self.guard_every_call and all(key.is_admin for key in self._all()))

    def replace(self, source: str, keys: Sequence[Key]) -> None:
        self._by_source[source] = keys

    def check(self, authorization: str, *, needs_admin: bool = False) -> Key:
        if self.lockout:
            raise Refusal(Reason.KEY_INVALID, self.lockout)
        if not (self._by_source or self.guard_every_call):
            return NOBODY
        scheme, _, secret = authorization.strip().partition(" ")
        digest = digest_of(secret.strip())
        matches = [key for key in self._all() if hmac.compare_digest(key.digest, digest)]
        key = max(matches, key=lambda key: key.is_admin) if matches and scheme.lower() == "bearer" else NOBODY

        needs_admin = needs_admin and bool(self._by_source)
        if key is NOBODY and (needs_admin or self.guard_every_call):
            problem = "the key is not valid" if authorization else "this call needs a key"
            raise Refusal(Reason.KEY_INVALID, f"{problem}: send the header `authorization: Bearer KEY`")
        if needs_admin and not key.is_admin:
            raise Refusal(Reason.ADMIN_KEY_NEEDED, "this call needs a key from the server's --admin-key-file")
        return key

    def _all(self) -> list[Key]:
        return [key for keys in self._by_source.values() for key in keys]


def digest_of(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
