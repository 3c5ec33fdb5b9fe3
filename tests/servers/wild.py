"""A raw HTTP server that counts every whole head it receives, and misbehaves as its path says.

python wild.py PORT [CERTIFICATE]. HOLD_S makes it drop a connection whose head takes longer than that.
"""

import asyncio
import collections
import gzip
import json
import os
import socket
import ssl
import struct
import sys
import time
from urllib.parse import parse_qsl

seen = collections.Counter()
connections = 0
late = 0


def answer(body, status=200, headers=""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


async def read_body(reader, headers):
    if headers.get("transfer-encoding") != "chunked":
        return await reader.readexactly(int(headers.get("content-length", 0)))
    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
    await reader.readline()
    return body


async def forever(writer, head, piece, pause=0.0):
    writer.write(head)
    while True:
        writer.write(piece)
        await writer.drain()
        await asyncio.sleep(pause)


def land():
    global late
    late += 1


async def stream(writer, kind):
    """Server-sent events. Returns whether the connection stays open."""

    def chunk(data):
        return b"%x\r\n%b\r\n" % (len(data), data)

    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    if kind == "huge":
        await forever(writer, chunk(b"data: "), chunk(b"x" * 65536))
    if kind == "flood":
        await forever(writer, b"", chunk(b"data: " + b"x" * 1000 + b"\n\n"))
    if kind == "silent":
        await forever(writer, b"", chunk(b": ping\n\n"), 0.02)
    if kind != "empty":
        await asyncio.sleep(0.1)
        writer.write(chunk(b"event: hello\nid: 1\ndata: first\n\n"))
    if kind in ("endless", "quiet", "drip"):
        piece = {"endless": b"data: more\n\n", "quiet": b": ping\n\n", "drip": b"data: more"}[kind]
        await forever(writer, b"", chunk(piece), 0.02)
    if kind == "two":
        await asyncio.sleep(1)
        writer.write(chunk(b"data: second\n\n"))
    if kind != "broken":
        writer.write(chunk(b""))
    return kind != "broken"


async def respond(reader, writer, method, path, headers):
    """Returns whether the connection stays open."""
    what, _, rest = path.partition("?")[0][1:].partition("/")
    if what == "refuse-early":
        writer.write(answer(b"", 413, "Connection: close\r\n"))
        await asyncio.sleep(0.5)
        return False
    body = await read_body(reader, headers)
    if what == "seen":
        writer.write(answer({"paths": seen, "total": seen.total(), "connections": connections, "late": late}))
    elif what == "echo":
        print("echo", path, headers)
        writer.write(
            answer({"method": method, "path": path, "headers": headers, "body": body.decode()[:200], "size": len(body)})
        )
    elif what == "status":
        writer.write(answer(b"", int(rest), "Location: /ok\r\n"))
    elif what == "redirect":
        query = dict(parse_qsl(path.partition("?")[2]))
        await asyncio.sleep(float(query.get("after", 0)))
        cookie = f"Set-Cookie: {query['cookie']}; Path=/\r\n" if "cookie" in query else ""
        writer.write(answer(b"", int(rest), f"Location: {query.get('to', path)}\r\n{cookie}"))
    elif what == "events":
        return await stream(writer, rest)
    elif what == "peer":
        writer.write(answer(writer.get_extra_info("peername")[1]))
    elif what == "drop" and seen[path] % 3 == 0:
        return False
    elif what == "reset":
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
        return False
    elif what == "idle-close":
        writer.write(answer(b"ok"))
        return False
    elif what == "until-close":
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        return False
    elif what == "short":
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
        return False
    elif what == "chunked":
        for piece in (
            b"HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
            b"2\r\nab\r\n",
            b"1\r\nc\r\n0\r\n\r\n",
        ):
            writer.write(piece)
            await asyncio.sleep(0.005)
    elif what == "gzip":
        writer.write(answer(gzip.compress(b"unzipped"), headers="Content-Encoding: gzip\r\n"))
    elif what == "big":
        writer.write(answer("x" * int(rest)))
    elif what == "cookie":
        writer.write(answer(b"ok", headers=f"Set-Cookie: {body.decode()}\r\n"))
    elif what == "twice":
        writer.write(answer(b"first") + answer(b"second"))
    elif what == "garbage":
        writer.write(b"\x00\xffnot http\r\n\r\n")
    elif what == "endless":
        await forever(
            writer, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"10000\r\n" + b"x" * 65536 + b"\r\n"
        )
    elif what == "drip":
        await forever(writer, b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", b"x", 0.05)
    elif what == "headers":
        await forever(writer, b"HTTP/1.1 200 OK\r\n", b"X-Pad: " + b"x" * 8000 + b"\r\n")
    elif what == "hang":
        await asyncio.sleep(600)
    elif what == "late":
        asyncio.get_running_loop().call_later(float(rest), land)
        await asyncio.sleep(float(rest))
        writer.write(answer(b"ok"))
    elif what == "block":
        time.sleep(float(rest))
        writer.write(answer(b"ok"))
    elif what == "exit":
        os._exit(7)
    else:
        writer.write(answer(b"ok"))
    return True


async def serve(reader, writer):
    global connections
    connections += 1
    try:
        while first := await reader.read(1):
            head = first + await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), float(os.environ.get("HOLD_S", 600)))
            line, *lines = head.decode().strip().split("\r\n")
            method, path, _ = line.split(" ")
            if path != "/seen":
                seen[path] += 1
            headers = {name.lower(): value for name, _, value in (each.partition(": ") for each in lines)}
            if not await respond(reader, writer, method, path, headers):
                break
    except (OSError, asyncio.IncompleteReadError):
        pass
    finally:
        writer.close()


async def main():
    context = None
    if len(sys.argv) > 2:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
    server = await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[1]), backlog=4096, ssl=context)
    await server.serve_forever()


asyncio.run(main())
