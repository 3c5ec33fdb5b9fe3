"""Undoes a response's Content-Encoding, in bounded memory.

urllib3's decoders are no help: they take gzip or brotli that was cut short for the whole.
"""

import gzip
import io
import sys
import zlib
from collections.abc import Callable

from loadgen.wire.reader import MAX_BODY_BYTES, BadResponse

# Real pages and JSON shrink by 5 to 50 times.
_BOMB_RATIO = 200
_MOST_CODINGS = 4
_STEP_BYTES = 2**20


def decode(body: bytes, content_encoding: str, limit: int, is_whole: bool) -> tuple[bytes, bool]:
    """Returns the content, and whether all of it is there. A coding that we do not know is left as it came."""
    codings = [name for part in content_encoding.lower().split(",") if (name := part.strip()) not in ("", "identity")]
    if len(codings) > _MOST_CODINGS:
        raise BadResponse(f"the body is compressed {len(codings)} times over")
    # The start is tried first, so a bomb costs no more than this, whatever the caller's limit.
    bomb_bytes = min(limit, MAX_BODY_BYTES)
    for coding in reversed(codings):
        if coding not in _DECODERS:
            break
        packed = body
        body, problem = _attempt(coding, packed[: bomb_bytes // _BOMB_RATIO], bomb_bytes)
        if len(body) > bomb_bytes:
            raise BadResponse(
                f"a compression bomb: the {coding} body expands over {_BOMB_RATIO} times, "
                f"to more than {bomb_bytes // 2**20} MiB"
            )
        if len(packed) > bomb_bytes // _BOMB_RATIO:
            body, problem = _attempt(coding, packed, limit)
        if len(body) > limit:
            body, is_whole = body[:limit], False
        elif problem and is_whole:
            raise BadResponse(f"the {coding} body {problem}")
    return body, is_whole


def _attempt(coding: str, packed: bytes, limit: int) -> tuple[bytes, str]:
    """Returns what could be decoded, stopping soon after `limit`, and what went wrong."""
    content, problem = bytearray(), ""
    try:
        _DECODERS[coding](packed, content, limit)
    except EOFError:
        problem = "is cut short"
    except (OSError, ValueError, zlib.error) as error:
        problem = f"is corrupt: {error}"
    return bytes(content), problem


def _copy(file: io.BufferedIOBase, content: bytearray, limit: int) -> None:
    while len(content) <= limit and (piece := file.read1(_STEP_BYTES)):
        content += piece


def _gzip(packed: bytes, content: bytearray, limit: int) -> None:
    _copy(gzip.GzipFile(fileobj=io.BytesIO(packed)), content, limit)


def _deflate(packed: bytes, content: bytearray, limit: int) -> None:
    # RFC 9110, 8.4.1.2: some servers leave out the zlib wrapper, whose first two bytes are a multiple of 31.
    wrapped = int.from_bytes(packed[:2]) % 31 == 0 and packed[:1] and packed[0] & 0x0F == zlib.DEFLATED
    inflater = zlib.decompressobj(zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS)
    content += inflater.decompress(packed, limit + 1)
    if not inflater.eof:
        raise EOFError


def _brotli(packed: bytes, content: bytearray, limit: int) -> None:
    import brotli  # type: ignore[import-untyped]

    decompressor = brotli.Decompressor()
    try:
        while len(content) <= limit and (piece := decompressor.process(packed, output_buffer_limit=_STEP_BYTES)):
            content += piece
            packed = b""
    except brotli.error as error:
        raise ValueError(error) from None
    if not decompressor.is_finished():
        raise EOFError


def _zstd(packed: bytes, content: bytearray, limit: int) -> None:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        _copy(zstd.ZstdFile(io.BytesIO(packed)), content, limit)
    except zstd.ZstdError as error:
        raise ValueError(error) from None


_DECODERS: dict[str, Callable[[bytes, bytearray, int], None]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
