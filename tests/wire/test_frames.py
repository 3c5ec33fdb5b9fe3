import struct

import pytest
from websockets.utils import accept_key

from loadgen.wire.frames import Frames, Handshake, split_switch
from loadgen.wire.head import Headers
from tests.servers.sockets import BINARY, CLOSE, CONTINUED, PING, PONG, TEXT, frame


def opcode_and_payload(sent):
    return sent[0] & 15, bytes(byte ^ sent[2 + at % 4] for at, byte in enumerate(sent[6:]))


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_fragments_make_one_message_however_they_arrive(size):
    accent = "é".encode()
    data = b"".join(
        [
            frame(TEXT, b"caf" + accent[:1], final=False),
            frame(PING, b"there?"),
            frame(CONTINUED, accent[1:]),
            frame(BINARY, b"\xff", final=False),
            frame(CONTINUED, b"\x00"),
            frame(TEXT),
        ]
    )
    frames = Frames()
    messages = [each for at in range(0, len(data), size) for each in frames.feed(data[at : at + size])[0]]
    assert (messages, frames.flaw) == (["café", b"\xff\x00", ""], None)
    assert opcode_and_payload(frames.replies()) == (PONG, b"there?")


@pytest.mark.parametrize(
    ("data", "flaw", "code"),
    [
        (frame(TEXT, b"\xff"), "not UTF-8", 1007),
        (frame(CONTINUED, b"x"), "not a WebSocket frame", 1002),
        (frame(CLOSE, struct.pack("!H", 1006)), "not a WebSocket frame", 1002),
        (struct.pack("!BBQ", 128 | BINARY, 127, 2**40), "over 16 MiB", 1009),
    ],
)
def test_a_flaw_closes_with_its_code_and_keeps_the_messages_before_it(data, flaw, code):
    frames = Frames()
    assert frames.feed(frame(TEXT, b"first") + data)[0] == ["first"]
    opcode, payload = opcode_and_payload(frames.replies())
    assert flaw in frames.flaw and (opcode, payload[:2]) == (CLOSE, struct.pack("!H", code))


def test_only_a_whole_short_text_frame_between_messages_skips_the_parser():
    frames, short = Frames(), frame(TEXT, b"hi")
    assert [frames.short_text(each) for each in (short, short + short, short[:3], b"")] == ["hi", None, None, None]
    inside_a_frame, last_fragment = frame(BINARY, bytes(200) + short), frame(CONTINUED)
    for before, after in [(inside_a_frame[:-4], short), (frame(TEXT, final=False), last_fragment)]:
        frames.feed(before)
        assert frames.short_text(short) is None
        frames.feed(after)
        assert frames.short_text(short) == "hi"
    assert opcode_and_payload(frames.message(b"hello", is_text=True)) == (TEXT, b"hello")


def test_unfinished_messages_share_one_allowance_and_give_it_back():
    piece = frame(BINARY, bytes(15 * 2**20), final=False)
    for _ in range(2):
        sockets = [Frames() for _ in range(9)]
        for each in sockets:
            each.feed(piece)
        assert sockets[0].flaw is None and "together" in sockets[-1].flaw
        for each in sockets:
            each.discard()


def test_a_handshake_takes_only_what_it_offered():
    handshake = Handshake(["chat"])
    accept = accept_key(handshake.headers["Sec-WebSocket-Key"])

    def flaw(lines):
        received = f"HTTP/1.1 103 X\r\n\r\nHTTP/1.1 101 X\r\nConnection: upgrade\r\n{lines}\r\n\r\nframes"
        head, rest = split_switch(received.encode())
        assert rest == b"frames"
        return handshake.flaw_in(Headers(head))

    right = f"Upgrade: WebSocket\r\nSec-WebSocket-Accept: {accept}"
    assert flaw(right) is None and flaw(f"{right}\r\nSec-WebSocket-Protocol: chat") is None
    assert "'other'" in flaw(f"{right}\r\nSec-WebSocket-Protocol: other")
    assert "extension" in flaw(f"{right}\r\nSec-WebSocket-Extensions: permessage-deflate")
    assert "other than" in flaw("Upgrade: h2c")
    with pytest.raises(ValueError, match="subprotocol"):
        Handshake(["a\r\nb"])
