"""Who is who: each party's keys, its public card, and the roster of cards."""

import os
from functools import cached_property
from typing import Literal, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import Field, model_validator

from confide.kernel.sealing.streams import derive, digest
from confide.study.section import Name
from confide.study.settings import MAX_SITES
from confide.values import Value

Role = Literal["site", "hub", "lead"]
_HPKE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_SEALED = b"confide sealed"


class Card(Value):
    """A party's public half. `transport` and `address` serve the network; the fingerprint covers them too."""

    name: Name
    role: Role
    signing: bytes = Field(min_length=32, max_length=32)
    exchange: bytes = Field(min_length=32, max_length=32)
    transport: bytes = b""
    address: str = Field(default="", pattern=r"^[!-~]{0,300}$")

    def signed(self, message: bytes, signature: bytes) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.signing).verify(signature, message)
        except InvalidSignature:
            return False
        return True

    def seal(self, message: bytes) -> bytes:
        """Encrypt so that only this party can read."""
        return _HPKE.encrypt(message, X25519PublicKey.from_public_bytes(self.exchange), _SEALED)


class Identity:
    """A party's private half. All of its keys derive from one secret."""

    def __init__(self, name: str, role: Role, secret: bytes | None = None) -> None:
        self.name = name
        self.secret = secret or os.urandom(32)
        self._signing = Ed25519PrivateKey.from_private_bytes(derive(self.secret, b"signing"))
        self._exchange = X25519PrivateKey.from_private_bytes(derive(self.secret, b"exchange"))
        self._shared: dict[bytes, bytes] = {}
        self.card = Card(
            name=name,
            role=role,
            signing=self._signing.public_key().public_bytes_raw(),
            exchange=self._exchange.public_key().public_bytes_raw(),
        )

    def sign(self, message: bytes) -> bytes:
        return self._signing.sign(message)

    def unseal(self, sealed: bytes) -> bytes:
        return _HPKE.decrypt(sealed, self._exchange, _SEALED)

    def shared_with(self, other: Card) -> bytes:
        """The X25519 secret that only this party and `other` know."""
        if other.exchange not in self._shared:
            public = X25519PublicKey.from_public_bytes(other.exchange)
            self._shared[other.exchange] = self._exchange.exchange(public)
        return self._shared[other.exchange]


class Roster(Value):
    cards: tuple[Card, ...]

    @cached_property
    def sites(self) -> dict[str, Card]:
        return {card.name: card for card in self.cards if card.role == "site"}

    @cached_property
    def lead(self) -> Card:
        return next(card for card in self.cards if card.role == "lead")

    @cached_property
    def fingerprint(self) -> bytes:
        return digest(*sorted(card.to_bytes() for card in self.cards))

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        roles = [card.role for card in self.cards]
        if roles.count("lead") != 1 or roles.count("hub") > 1:
            raise ValueError("a roster has one lead and one hub")
        if not 1 <= roles.count("site") <= MAX_SITES:
            raise ValueError(f"a roster has from 1 to {MAX_SITES} sites, not {roles.count('site')}")
        if len({(card.role, card.name.casefold()) for card in self.cards}) < len(roles):
            raise ValueError("two sites have the same name")
        # One party under two names would count as two of the sites whose noise protects the others.
        if len({key for card in self.cards for key in (card.signing, card.exchange)}) < 2 * len(roles):
            raise ValueError("two cards hold the same key")
        return self
