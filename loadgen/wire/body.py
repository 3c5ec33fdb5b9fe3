"""Turns `data=` and `files=` into a request's body."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

Fields = Mapping[str, Any] | Sequence[tuple[str, Any]]
Data = bytes | str | Fields | Iterable[bytes | str]
Content = bytes | str | Path | IO[bytes]
File = Content | tuple[str | None, Content] | tuple[str | None, Content, str | None]
Files = Mapping[str, File] | Sequence[tuple[str, File]]
Body = bytes | Iterator[bytes]

FORM = "application/x-www-form-urlencoded"


def pairs(fields: Fields) -> Iterable[tuple[str, Any]]:
    return fields.items() if type(fields) is dict or isinstance(fields, Mapping) else fields


def is_form(data: object) -> bool:
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], list | tuple)
    return isinstance(data, Mapping)


def encode_data(data: Any) -> tuple[Body, str | None]:
    """Returns the body, and its type where the kind of `data` implies one."""
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data), None
    if isinstance(data, str):
        return data.encode(), None
    if is_form(data):
        return urlencode([(name, value) for name, value in pairs(data)], doseq=True).encode(), FORM
    if not isinstance(data, Iterable):
        raise ValueError(f"data= is a {type(data).__name__}; give bytes, text, a form's fields, or use json=")
    return _chunks(iter(data)), None


def encode_files(data: Any, files: Files, content_type: str | None) -> tuple[bytes, str]:
    """Returns a multipart body and its type. `content_type` is the caller's own, which may lack the boundary."""
    from email.message import Message

    from urllib3 import encode_multipart_formdata

    if data and not is_form(data):
        raise ValueError("beside files=, data= holds the form's other fields; give a dict or a list of pairs")
    parts = [
        _part(name, (None, each if isinstance(each, bytes) else str(each)))
        for name, value in pairs(data or ())
        for each in (value if isinstance(value, list | tuple) else [value])
    ]
    parts += [_part(name, file) for name, file in pairs(files)]
    given = Message()
    given["Content-Type"] = content_type or "multipart/form-data"
    body, ours = encode_multipart_formdata(parts, given.get_boundary())
    return body, given["Content-Type"] + ("" if given.get_boundary() else ours.removeprefix("multipart/form-data"))


def _part(name: str, file: Any) -> Any:
    from urllib3.fields import RequestField, guess_content_type

    if not isinstance(file, tuple | list):
        own_name = getattr(file, "name", None)
        file = (os.path.basename(own_name) if isinstance(own_name, str) else name, file)
    if len(file) not in (2, 3) or not isinstance(file[0], str | None):
        raise ValueError(f"files= has a wrong entry for {name!r}; give (filename, bytes) or (filename, bytes, type)")
    filename = file[0]
    kind = file[2] if len(file) == 3 else None if filename is None else guess_content_type(filename)
    if kind is not None and not (isinstance(kind, str) and kind.isprintable()):
        raise ValueError(f"files= gives {name!r} the type {kind!r}; give one line of text, such as 'image/png'")
    part = RequestField(name, _content(name, file[1]), filename)
    part.make_multipart(content_type=kind)
    return part


def _content(name: str, content: Any) -> bytes | str:
    if isinstance(content, Path):
        return content.read_bytes()
    if hasattr(content, "read"):
        # A file that the scenario opened once would otherwise be empty for every request but the first.
        if content.seekable():
            content.seek(0)
        content = content.read()
    if not isinstance(content, bytes | bytearray | memoryview | str):
        raise ValueError(f"files= gives {name!r} a {type(content).__name__}; give bytes, text, a Path or an open file")
    return content if isinstance(content, str) else bytes(content)


def _chunks(pieces: Iterator[bytes | str]) -> Iterator[bytes]:
    for piece in pieces:
        # An empty chunk would end the body.
        if raw := piece.encode() if isinstance(piece, str) else piece:
            yield b"%x\r\n%b\r\n" % (len(raw), raw)
    yield b"0\r\n\r\n"
