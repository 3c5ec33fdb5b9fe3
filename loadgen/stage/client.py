"""The coordinator's HTTP client, for readiness and for checks. Its requests are not part of the history."""

import asyncio
from typing import Any

from loadgen.history.operation import Operation
from loadgen.stage.workspace import Workspace
from loadgen.wire.body import Body, Data, Fields, Files
from loadgen.wire.reader import SHARED_BODY_BYTES, BadResponse, ResponseReader
from loadgen.wire.request import RequestEncoder, RequestHeaders
from loadgen.wire.response import Response, ends_at_close, respond
from loadgen.wire.target import Target


class Client:
    """Opens a connection for each request, so it never holds one of the service's workers."""

    def __init__(self, target: Target, workspace: Workspace, timeout: float) -> None:
        self.target, self._workspace, self._timeout = target, workspace, timeout
        self._encoder = RequestEncoder(target, workspace.redactor.learn)
        self._tls = target.tls_context()
        self.cookies: dict[str, str] = {}

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        name = self.target.host if self._tls else None
        return await asyncio.open_connection(self.target.address, self.target.port, ssl=self._tls, server_hostname=name)

    async def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        data: Data | None = None,
        files: Files | None = None,
        headers: RequestHeaders | None = None,
        params: Fields | None = None,
        timeout: float | None = None,
    ) -> Response:
        path = self._encoder.path(path, params)
        head, body = self._encoder.encode(method, path, json, data, {}, headers, self.cookies, files)
        operation = Operation("state", -1, -1, method, path, "failed", None, self._workspace.now(), 0.0)
        response, reader = Response(operation), ResponseReader(max_body_bytes=SHARED_BODY_BYTES)
        reader.start(head_only=method == "HEAD")
        try:
            async with asyncio.timeout(timeout or self._timeout):
                await self._exchange(operation, head, body, reader)
        except TimeoutError:
            operation.error = "timeout"
        except BadResponse:
            operation.error = "bad response"
        except OSError:
            operation.error = "no connection" if operation.outcome == "failed" else "connection lost"
        else:
            respond(response, reader, None, None)
            self._encoder.take_cookies(response.headers.get_all("set-cookie"), self.target.prefix + path, self.cookies)
        finally:
            operation.finished = self._workspace.now()
            reader.take_body()
        return response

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
