"""Responses as bytes, and what a task gets for them."""

from loadgen.history.operation import Operation
from loadgen.wire.reader import ResponseReader
from loadgen.wire.response import Response, respond

LIMIT = 2 * 2**20


def answer(body=b"", status=200, headers=""):
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


def read(data, step=65536):
    reader = ResponseReader(LIMIT)
    for start in range(0, len(data), step):
        reader.feed(data[start : start + step])
    assert reader.done
    return reader


def received(data, step=65536):
    response = Response(Operation("call", 0, 0, "GET", "/", "failed", None, 0.0, 0.0))
    respond(response, read(data, step), None, None)
    return response
