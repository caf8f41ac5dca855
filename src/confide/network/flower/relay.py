"""What each party is told when it asks the hub for work, and how long its question is held.

A site's instruction is its letter. The lead's is the harvest of its last job, or nothing, which asks for a job.
A party asks only when it has nothing in hand, so one that restarted or lost an answer simply gets it again.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from confide.kernel.sealing.identity import Card, Roster
from confide.network.flower import wire
from confide.parties.hub import Hub

# How long a harvest waits for the sites that are at work.
_HARVEST_SECONDS = 2.0


class Relay:
    """Used from one event loop, so nothing here needs a lock."""

    def __init__(self, roster: Roster) -> None:
        self._hub = Hub(roster)
        self._job = b""
        self._harvest_due = False
        self._in_hand: dict[str, bytes] = {}
        self._asking: Counter[str] = Counter()
        self._heard: dict[str, float] = {}
        self._waiters: dict[asyncio.Event, Callable[[], bool]] = {}

    def arrived(self, party: Card) -> None:
        if party.role == "lead":
            self._harvest_due = False
        self.heard(party)

    def heard(self, party: Card) -> None:
        if party.role == "site":
            self._heard[party.name] = time.monotonic()

    def left(self, party: Card) -> None:
        if party.role == "site":
            self._heard.pop(party.name, None)
            self._wake()

    async def instruction(self, party: Card) -> bytes | None:
        return await (self._harvest() if party.role == "lead" else self._letter(party))

    def reply(self, party: Card, blob: bytes) -> None:
        """The lead's blob is a job, or empty for the same job again. A bad job raises ValueError."""
        if party.role == "lead":
            self._harvest_due = False
            self._hub.take(blob or self._job)
            self._job, self._harvest_due = blob or self._job, True
        elif self._in_hand.pop(party.name, b"") == self._hub.letter_for(party.name):
            self._hub.receive(party.name, blob)
        self._wake()

    async def _harvest(self) -> bytes:
        if not self._harvest_due:
            return b""
        hub = self._hub
        await self._until(lambda: hub.any_total or not any(map(self._online, hub.awaited)), _HARVEST_SECONDS)
        return hub.harvest(filter(self._online, hub.awaited))

    async def _letter(self, site: Card) -> bytes | None:
        name = site.name
        self._asking[name] += 1
        try:
            await self._until(lambda: self._hub.letter_for(name) is not None, wire.POLL_SECONDS)
        finally:
            self._asking[name] -= 1
        self.heard(site)
        if (letter := self._hub.letter_for(name)) is not None:
            self._in_hand[name] = letter
        return letter

    def _online(self, site: str) -> bool:
        recently = time.monotonic() - 2 * wire.HEARTBEAT_SECONDS
        return bool(self._asking[site]) or (site in self._heard and self._heard[site] > recently)

    async def _until(self, ready: Callable[[], bool], seconds: float) -> None:
        if ready():
            return
        event = asyncio.Event()
        self._waiters[event] = ready
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await event.wait()
        finally:
            del self._waiters[event]

    def _wake(self) -> None:
        for event, ready in self._waiters.items():
            if ready():
                event.set()
