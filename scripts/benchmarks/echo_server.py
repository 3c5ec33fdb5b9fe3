"""A WebSocket echo server for messages of under 126 bytes, which costs far less than any client. It takes a port."""

import re
import select
import socket
import sys

from websockets.frames import apply_mask
from websockets.utils import accept_key

HEAD = "HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {}\r\n\r\n"
CLOSE, PING, PONG = 0x88, 0x89, 0x8A


def answer(data: bytes) -> bytes:
    """Each client waits for its answer, so one read is one handshake or a few whole frames."""
    if data[0] < 0x80:
        key = re.search(r"(?i)sec-websocket-key: (\S+)", data.decode())
        return HEAD.format(accept_key(key[1])).encode() if key else b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
    size = data[1] & 0x7F
    echo = bytes((PONG if data[0] == PING else data[0], size)) + apply_mask(data[6 : 6 + size], data[2:6])
    return echo + answer(data[6 + size :]) if len(data) > 6 + size else echo


def serve(port: int) -> None:
    listener = socket.create_server(("127.0.0.1", port), backlog=8192)
    poll, clients = select.epoll(), {}
    poll.register(listener, select.EPOLLIN)
    while True:
        for descriptor, _ in poll.poll():
            if (client := clients.get(descriptor)) is None:
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                clients[client.fileno()] = client
                poll.register(client, select.EPOLLIN)
                continue
            try:
                if data := client.recv(4096):
                    client.send(answer(data))
            except OSError:
                data = b""
            if not data or data[0] == CLOSE:
                clients.pop(descriptor).close()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
