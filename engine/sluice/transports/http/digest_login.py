"""HTTP's Digest login, RFC 7616. aiohttp has it only as a part of its session."""

import hashlib
import os
import re
from collections.abc import Iterable
from email.utils import quote
from typing import Self

_HASHES = {"SHA-512-256": "sha512_256", "SHA-256": "sha256", "MD5": "md5"}
_PART = re.compile(r'([\w*-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^\s,]*)))?')


class DigestLogin:
    """One challenge serves a stream's requests until the server gives another."""

    def __init__(self, challenge: dict[str, str], user: str, password: str) -> None:
        self._challenge = challenge
        self._user, self._password = user, password
        self._count = 0

    @classmethod
    def answering(cls, headers: Iterable[str], user: str, password: str) -> Self | None:
        """For the first challenge in the WWW-Authenticate headers that we can meet."""
        challenges: list[dict[str, str]] = []
        for part in _PART.finditer(", ".join(headers)):
            if part[2] is None and part[3] is None:
                challenges.append({"": part[1].lower()})
            elif challenges:
                challenges[-1][part[1].lower()] = part[3] or re.sub(r"\\(.)", r"\1", part[2] or "")
        return next((cls(it, user, password) for it in challenges if _can_be_met(it)), None)

    def authorization(self, method: str, target: str) -> str:
        challenge = self._challenge
        realm, nonce, ours = challenge.get("realm", ""), challenge["nonce"], os.urandom(16).hex()
        self._count += 1
        secret, count = self._hash(self._user, realm, self._password), f"{self._count:08x}"
        if challenge.get("algorithm", "").lower().endswith("-sess"):
            secret = self._hash(secret, nonce, ours)
        protection = (count, ours, "auth") if "qop" in challenge else ()
        response = self._hash(secret, nonce, *protection, self._hash(method, target))
        quoted = {"username": self._user, "realm": realm, "nonce": nonce, "uri": target, "response": response}
        quoted |= {"opaque": challenge["opaque"]} if "opaque" in challenge else {}
        parts = [f'{name}="{quote(value)}"' for name, value in quoted.items()]
        parts += [f"algorithm={challenge['algorithm']}"] if "algorithm" in challenge else []
        parts += [f"nc={count}", f'cnonce="{ours}"', "qop=auth"] if protection else []
        return "Digest " + ", ".join(parts)

    def _hash(self, *parts: str) -> str:
        data = os.fsencode(":".join(parts))
        return hashlib.new(_hash_of(self._challenge), data, usedforsecurity=False).hexdigest()


def _can_be_met(challenge: dict[str, str]) -> bool:
    protections = challenge.get("qop", "auth").replace(",", " ").split()
    return (
        challenge[""] == "digest"
        and "nonce" in challenge
        and "auth" in protections
        and bool(_hash_of(challenge))
    )


def _hash_of(challenge: dict[str, str]) -> str:
    return _HASHES.get(challenge.get("algorithm", "MD5").upper().removesuffix("-SESS"), "")
