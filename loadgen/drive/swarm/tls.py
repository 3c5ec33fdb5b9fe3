"""Runs TLS over bytes instead of a socket, so that the gate can encrypt a request's last byte ahead of time."""

import ssl


class Tls:
    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.established = self.closed = False

    def shake_hands(self) -> bytes:
        """Takes the handshake as far as what has arrived allows, and returns what to send."""
        try:
            self._session.do_handshake()
            self.established = True
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()

    def encrypt(self, data: bytes) -> bytes:
        self._session.write(data)
        return self._outgoing.read()

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        while self.established and not self.closed:
            try:
                piece = self._session.read(65536)
            except ssl.SSLWantReadError:
                break
            except ssl.SSLZeroReturnError:
                piece = b""
            self.closed = not piece
            plain += piece
        return plain
