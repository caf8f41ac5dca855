"""The hub's one port: TLS, then a filter, then the fleet API of Flower's SuperLink."""

import asyncio
import gc
import logging
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path

import uvicorn
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from google.protobuf.message import DecodeError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from confide.errors import ConfideError, ErrorCode
from confide.kernel.messages import REASONS
from confide.kernel.sealing.identity import Card, Roster
from confide.network.credentials import Address
from confide.network.flower import wire
from confide.network.flower.relay import Relay
from confide.network.flower.superlink import SuperLink
from confide.version import VERSION
from confide.vocabulary import argument

log = logging.getLogger("confide.hub")
_SWEEP_AFTER_BYTES = 8 * 2**20
_STALE = "That was meant for an earlier connection. Connect again."


def serve(roster: Roster, listen: Address, key_and_certificate: Path) -> None:
    """Relay one study after another until the process is told to stop."""
    config = uvicorn.Config(
        Filter(roster),
        ssl_certfile=key_and_certificate,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level=logging.CRITICAL,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=1,
    )
    try:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        port = socket.create_server(listen, family=family, backlog=2048, dualstack_ipv6=listen.host == "::")
    except OSError as error:
        raise ConfideError(
            f"Cannot listen on {listen}: {error.strerror}. Stop what uses that port, or give {argument('listen')}.",
            ErrorCode.NETWORK,
        ) from None
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info(
        "Listening on %s for %d sites and the lead, with Confide %s.", listen, len(roster.sites), VERSION
    )
    uvicorn.Server(config).run([port])


class Filter:
    """Passes four fleet calls from the roster's parties. Path, key and size are checked before a body is read."""

    def __init__(self, roster: Roster) -> None:
        cards = [roster.lead, *roster.sites.values()]
        self._parties = {b64encode(card.transport).decode(): card for card in cards}
        self._superlink, self._relay = SuperLink(cards), Relay(roster)
        self._unswept = 0
        # A message is copied several times on its way through Flower, so only one at a time takes that way.
        self._turn = asyncio.Lock()
        self._calls: dict[str, Callable[[Card, Request], Awaitable[Response]]] = {
            "/v1/fleet/activate-node": self._activate,
            "/v1/fleet/send-node-heartbeat": self._heartbeat,
            "/v1/fleet/pull-messages": self._pull,
            "/v1/fleet/push-messages": self._push,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            call = self._calls.get(scope["path"]) if request.method == "POST" else None
            if call is None:
                raise HTTPException(HTTPStatus.NOT_FOUND)
            party = self._authenticate(request)
            _check_size(request, wire.MAX_BODY if call == self._push else wire.MAX_SMALL_BODY)
            response = await call(party, request)
        except ClientDisconnect:
            return
        except DecodeError:
            response = _refuse(
                request, HTTPException(HTTPStatus.BAD_REQUEST, "The message is truncated or malformed.")
            )
        except HTTPException as refusal:
            response = _refuse(request, refusal)
        except Exception:
            log.exception("A request could not be handled.")
            response = Response(status_code=HTTPStatus.INTERNAL_SERVER_ERROR)
        await response(scope, receive, send)

    def _authenticate(self, request: Request) -> Card:
        party = self._parties.get(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        if party is None:
            raise HTTPException(HTTPStatus.FORBIDDEN, "This key is not on the hub's roster.")
        # Flower's own check of the signature, which it would make only after reading the whole body.
        claim = {"protobuf_request": ActivateNodeRequest(public_key=party.transport)}
        authenticate_node(Request({**request.scope, "state": claim}))
        return party

    async def _activate(self, party: Card, request: Request) -> Response:
        if ActivateNodeRequest.FromString(await request.body()).public_key != party.transport:
            raise HTTPException(HTTPStatus.FORBIDDEN, "A party can connect only as itself.")
        self._superlink.free_lease(party)
        self._relay.arrived(party)
        log.info("The %s %s has connected.", party.role, party.name)
        return await self._forward(request)

    async def _heartbeat(self, party: Card, request: Request) -> Response:
        self._relay.heard(party)
        return await self._forward(request)

    async def _pull(self, party: Card, request: Request) -> Response:
        if PullMessagesRequest.FromString(await request.body()).node.node_id != self._superlink.nodes[party]:
            raise HTTPException(HTTPStatus.CONFLICT, _STALE)
        instruction = asyncio.ensure_future(self._relay.instruction(party))
        hung_up = asyncio.ensure_future(request.receive())
        await asyncio.wait((instruction, hung_up), return_when=asyncio.FIRST_COMPLETED)
        if not hung_up.cancel():
            instruction.cancel()
            await asyncio.wait((instruction,))
            self._relay.left(party)
            raise ClientDisconnect
        async with self._turn:
            if (blob := instruction.result()) is not None:
                self._sweep(len(blob))
                self._superlink.instruct(party, blob)
            return await self._forward(request)

    async def _push(self, party: Card, request: Request) -> Response:
        body = await request.body()
        async with self._turn:
            self._sweep(len(body))
            return await self._accept(party, request, body)

    async def _accept(self, party: Card, request: Request, body: bytes) -> Response:
        if not self._superlink.expects(party, PushMessagesRequest.FromString(body)):
            raise HTTPException(HTTPStatus.CONFLICT, _STALE)
        response = await self._forward(request)
        if (blob := self._superlink.collect(party)) is None:
            raise HTTPException(HTTPStatus.CONFLICT, _STALE)
        self._relay.heard(party)
        try:
            self._relay.reply(party, blob)
        except ValueError:
            raise HTTPException(
                HTTPStatus.UNPROCESSABLE_ENTITY, "The job is malformed, or names a stranger."
            ) from None
        return response

    def _sweep(self, size: int) -> None:
        """A handled message lingers in a reference cycle, and Python's collector counts objects, not bytes."""
        self._unswept += size
        if self._unswept > _SWEEP_AFTER_BYTES:
            self._unswept = 0
            gc.collect()

    async def _forward(self, request: Request) -> Response:
        """Flower's answer to a request whose body has been read."""
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": await request.body()})
        answer: list[Message] = []

        async def keep(part: Message) -> None:
            answer.append(part)

        await self._superlink.app(dict(request.scope), unread.get, keep)
        headers = {name.decode(): value.decode() for name, value in answer[0]["headers"]}
        return Response(b"".join(part["body"] for part in answer[1:]), answer[0]["status"], headers)


def _check_size(request: Request, limit: int) -> None:
    if "transfer-encoding" in request.headers or "content-length" not in request.headers:
        raise HTTPException(HTTPStatus.LENGTH_REQUIRED, "A message must state its length.")
    if int(request.headers["content-length"]) > limit:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Refused: {REASONS['oversized']}.")


def _refuse(request: Request, refusal: HTTPException) -> Response:
    if refusal.status_code not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
        log.warning("Refused a request from %s: %s", request.client and request.client.host, refusal.detail)
    return PlainTextResponse(refusal.detail, refusal.status_code, {"connection": "close"})
