"""The coordinator's HTTP client, for readiness and for checks. Its requests are not part of the history."""

import asyncio
from typing import Any

from loadgen.history.operation import Operation
from loadgen.machine.workspace import Workspace
from loadgen.wire.body import Body, Data, Fields, Files
from loadgen.wire.reader import SHARED_BODY_BYTES, BadResponse, ResponseReader
from loadgen.wire.redirects import REDIRECTS, GivenRequest, Redirects
from loadgen.wire.request import RequestEncoder, RequestHeaders
from loadgen.wire.response import Response, ends_at_close, respond
from loadgen.wire.target import Target


class ServiceClient:
    """Opens a connection for each request, so it never holds one of the service's workers."""

    def __init__(self, target: Target, workspace: Workspace, timeout: float) -> None:
        self.target, self._workspace, self._timeout = target, workspace, timeout
        self._encoder = RequestEncoder(target, workspace.redactor.learn)
        self._tls = target.tls_context()
        self.cookies: dict[str, str] = {}
        self.requests = 0

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        name = self.target.host if self._tls else None
        return await asyncio.open_connection(self.target.address, self.target.port, ssl=self._tls, server_hostname=name)

    async def request(
        self,
        method: str,
        path: str | bytes,
        *,
        json: Any = None,
        data: Data | None = None,
        files: Files | None = None,
        headers: RequestHeaders | None = None,
        params: Fields | None = None,
        follow: bool = False,
        timeout: float | None = None,
    ) -> Response:
        self.requests += 1
        encoder = self._encoder
        path = encoder.path(path, params)
        head, body = encoder.encode(method, path, json, data, {}, headers, self.cookies, files)
        encoder.learn_from(path, body)
        operation = Operation("state", -1, -1, method, path, "failed", None, self._workspace.now(), 0.0)
        response, deadline = Response(operation), asyncio.get_running_loop().time() + (timeout or self._timeout)
        if (reader := await self._send(operation, head, body, deadline)) and respond(response, reader, None, None):
            encoder.take_cookies(response, self.target.prefix + path, self.cookies)
        if follow and operation.status in REDIRECTS:
            redirects = Redirects(
                encoder, GivenRequest(method, json, data, files, headers, {}, self.cookies), head, response
            )
            while request := redirects.next_request():
                if reader := await self._send(operation, *request, deadline):
                    redirects.receive(reader)
            redirects.conclude()
        return response

    async def _send(self, operation: Operation, head: bytes, body: Body, deadline: float) -> ResponseReader | None:
        """Sends one request. If no whole response comes, it returns None and the operation says why."""
        reader, answered = ResponseReader(max_body_bytes=SHARED_BODY_BYTES), False
        reader.start(head_only=operation.method == "HEAD")
        operation.outcome = "failed"
        try:
            async with asyncio.timeout_at(deadline):
                await self._exchange(operation, head, body, reader)
            answered = True
        except TimeoutError:
            operation.error = "timeout"
        except BadResponse as error:
            operation.error, operation.detail = "bad response", str(error)
        except OSError:
            operation.error = "no connection" if operation.outcome == "failed" else "connection lost"
        finally:
            operation.finished = self._workspace.now()
            if not answered:
                reader.take_body()
        return reader if answered else None

    async def _exchange(self, operation: Operation, head: bytes, body: Body, reader: ResponseReader) -> None:
        incoming, outgoing = await self.connect()
        try:
            operation.outcome = "unknown"
            outgoing.write(head + (body if isinstance(body, bytes) else b"".join(body)))
            while not reader.done:
                if data := await incoming.read(65536):
                    reader.feed(data)
                    await asyncio.sleep(0)  # An endless response must not keep the deadline from firing.
                elif ends_at_close(reader):
                    return
                else:
                    raise ConnectionResetError
        finally:
            outgoing.close()
