"""A WebSocket server that misbehaves on request. It makes its own frames, so it shares no mistake with the client."""

import asyncio
import base64
import contextlib
import hashlib
import itertools
import json
import ssl
import struct
import sys

CONTINUED, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
stored, totals = [], {"count": 0}


def frame(opcode, payload=b"", final=True):
    size = len(payload)
    length = (
        bytes([size])
        if size < 126
        else struct.pack("!BH", 126, size)
        if size < 65536
        else struct.pack("!BQ", 127, size)
    )
    return bytes([opcode | (128 if final else 0)]) + length + payload


class Peer:
    def __init__(self, reader, writer, headers):
        self.reader, self.writer, self.headers, self.pongs = reader, writer, headers, []

    def send(self, *arguments, **options):
        self.writer.write(frame(*arguments, **options))

    async def read(self):
        """Returns the next message, and answers the pings and the close frame on the way."""
        while True:
            first, size = await self.reader.readexactly(2)
            assert size & 128, "a client must mask its frames"
            if (size := size & 127) >= 126:
                size = int.from_bytes(await self.reader.readexactly(2 if size == 126 else 8))
            mask, masked = await self.reader.readexactly(4), await self.reader.readexactly(size)
            payload = (int.from_bytes(masked) ^ int.from_bytes((mask * (size // 4 + 1))[:size])).to_bytes(size)
            if (opcode := first & 15) == CLOSE:
                totals["closed with"] = int.from_bytes(payload[:2])
                self.send(CLOSE, payload)
                raise EOFError
            if opcode == PING:
                self.send(PONG, payload)
            elif opcode == PONG:
                self.pongs.append(payload.decode())
            else:
                return opcode, payload


async def serve(peer, kind, argument):
    if kind in ("drop", "close", "answer"):
        if "after" in argument or kind == "answer":
            await peer.read()
        if kind == "answer":
            peer.send(TEXT, b"done")
        if kind == "close":
            peer.send(CLOSE, struct.pack("!H", int(argument[:4])) + b"why")
        return
    if kind == "deaf":
        await asyncio.sleep(60)
    if kind in ("endless", "flood", "ticks"):
        for count in itertools.count():
            size = 1 if argument == "slow" or kind == "ticks" else 60_000
            peer.send(CONTINUED if count and kind == "endless" else TEXT, b"x" * size, final=kind != "endless")
            await peer.writer.drain()
            await asyncio.sleep(0.02 if size == 1 else 0)
            if count == {"ticks": 4, "flood": 300}.get(kind) and argument != "on":
                break
    if kind == "garbage":
        peer.writer.write(b"\xff\x00")
    while True:
        opcode, payload = await peer.read()
        if kind == "slow":
            await asyncio.sleep(0.1)
        elif kind == "count":  # Two messages that meet lose an update.
            count = totals["count"]
            await asyncio.sleep(0)
            totals["count"] = (count if argument == "racy" else totals["count"]) + 1
        elif kind == "store" and not (argument == "lossy" and payload.endswith(b"3")):
            stored.append(payload.decode())
        elif payload == b"headers":
            payload = json.dumps(peer.headers).encode()
        elif payload == b"pongs":
            payload = json.dumps(peer.pongs).encode()
        elif payload == b"ping me":
            asyncio.get_running_loop().call_later(0.05, peer.send, PING, b"there?")
        if kind != "silent" and payload != b"ignore me":
            peer.send(opcode, payload)


async def connect(reader, writer):
    with contextlib.suppress(EOFError, OSError), contextlib.closing(writer):
        while True:
            line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, _, value in (field.partition(": ") for field in fields)}
            kind, _, argument = line.split()[1].partition("?")[0][1:].partition("/")
            if "upgrade" in headers and kind != "status":
                break
            body = json.dumps(totals | {"stored": stored}).encode()
            status = int(argument) if kind == "status" else 200
            writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
        key = "wrong" if kind == "impostor" else headers["sec-websocket-key"]
        accept = base64.b64encode(hashlib.sha1((key + GUID).encode()).digest()).decode()
        chosen = f"Sec-WebSocket-Protocol: {argument}\r\n" if kind == "protocol" else ""
        head = (
            "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Set-Cookie: seen=yes; Path=/\r\n{chosen}Sec-WebSocket-Accept: {accept}\r\n\r\n"
        )
        writer.write(head.encode() + (frame(TEXT, b"hello") if argument == "greet" else b""))
        await serve(Peer(reader, writer, headers), kind, argument)


async def main(port, certificate=None):
    context = None
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
    await (await asyncio.start_server(connect, "127.0.0.1", int(port), ssl=context, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
