"""Builds the body that curl's -d, -F and related options describe."""

import re
from pathlib import Path
from urllib.parse import quote_plus

import msgspec

from loadgen.errors import UsageError
from loadgen.onboard import shell
from loadgen.onboard.curl.options import Option

MAX_BODY_BYTES = 16 * 2**20
DATA_OPTIONS = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")

# This is curl's own short table. The mimetypes module knows more, and differs from one machine to the next.
_TYPES = {
    ".gif": "image/gif",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
    ".htm": "text/html",
    ".html": "text/html",
    ".pdf": "application/pdf",
    ".xml": "application/xml",
}
_FORM_WORD = re.compile(r'\s*(?:"(?P<quoted>(?>(?:[^"\\]|\\.)*))"[^;]*|(?P<bare>[^;]*))', re.DOTALL)
_FORM_TYPE = re.compile(r"type=\s*([^\s/;]+/(?:(?!;\s*(?:filename|headers|encoder)=)[^\r\n])+)", re.IGNORECASE)


class FormPart(msgspec.Struct):
    """One field of a multipart form. Bytes are the content of the file at `path`."""

    name: str
    content: str | bytes
    filename: str | None = None
    type: str | None = None
    path: str | None = None


def read_file(path: str) -> bytes:
    """Reads a file, or standard input if the path is -."""
    if shell.MARK in path:
        raise UsageError("A file's name in the curl command holds a variable. Write the name out.")
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BODY_BYTES:
        raise UsageError(f"{path} is over {MAX_BODY_BYTES // 2**20} MiB. Stream it from a scenario's task instead.")
    return content


def joined_data(options: list[Option], notes: list[str]) -> tuple[str | bytes, str | None]:
    """Returns the body, as bytes if it is a binary file, and the file's path if the body is just that file."""
    pieces = [_piece(option, notes) for option in options]
    if len(pieces) == 1:
        return pieces[0]
    body = ""
    for option, (piece, path) in zip(options, pieces, strict=True):
        if isinstance(piece, bytes):
            raise UsageError(f"{path} is binary, and cannot be joined with other data. Send it alone.")
        body += ("&" if body and option.name != "json" else "") + piece
    return body, None


def _piece(option: Option, notes: list[str]) -> tuple[str | bytes, str | None]:
    value = option.value or ""
    if option.name == "data-urlencode":
        return encoded_field(value), None
    if option.name == "data-raw" or not value.startswith("@"):
        return value, None
    path = value[1:]
    content = read_file(path)
    as_it_is = option.name in ("data-binary", "json")
    if b"\0" in content:
        if not as_it_is:
            notes.append(f"{path} is binary, so it is sent whole, as by --data-binary. curl's -d would cut it.")
        return content, path
    text = content.decode(errors="surrogateescape")
    if as_it_is:
        return text, path
    if "\n" in text.strip():
        notes.append(f"As in curl, {option.flag} sends {path} without its line breaks. --data-binary keeps them.")
    return re.sub("[\r\n]", "", text.removeprefix("\ufeff")), None


def encoded_field(value: str) -> str:
    """Encodes a value of --data-urlencode, which is content, =content, name=content, @file or name@file."""
    name, joint, content = value.partition("=" if "=" in value else "@")
    if not joint:
        return urlencoded(value)
    return (name and f"{name}=") + (quote_plus(read_file(content)) if joint == "@" else urlencoded(content))


def urlencoded(text: str) -> str:
    pieces = text.split(shell.MARK)
    return "".join(
        shell.variable(shell.ENCODED + piece) if index % 2 else quote_plus(piece, errors="surrogateescape")
        for index, piece in enumerate(pieces)
    )


def form_part(option: Option) -> FormPart:
    name, equals, text = (option.value or "").partition("=")
    if not name or not equals:
        raise UsageError(f"{option.flag} needs a field's name. Write {option.flag} name=value, or -F name=@file.")
    if option.name == "form-string":
        return FormPart(name, text)
    source = text[0] if text.startswith(("@", "<")) else ""
    if text.startswith("(") or (source == "@" and re.match(r'[^";]*,', text)):
        raise UsageError(f'{option.flag} {name} nests several parts. Give one each, or quote it: name=@"a,b.txt".')
    word, rest = _form_word(text.removeprefix(source))
    part = FormPart(name, read_file(word), path=word) if source else FormPart(name, word)
    if source == "@":
        part.filename = Path(word).name
    _apply_settings(part, rest)
    if part.type is None:
        part.type = _guessed_type(part)
    return part


def _form_word(text: str) -> tuple[str, str]:
    match = _FORM_WORD.match(text)
    assert match  # It matches even the empty text.
    word = match["bare"].rstrip() if match["quoted"] is None else re.sub(r'\\(["\\])', r"\1", match["quoted"])
    return word, text[match.end() :]


def _apply_settings(part: FormPart, text: str) -> None:
    while text := text.lstrip("; \t"):
        if kind := _FORM_TYPE.match(text):
            part.type, text = kind[1].rstrip(), text[kind.end() :]
        elif text.lower().startswith("filename="):
            part.filename, text = _form_word(text[len("filename=") :])
        else:
            raise UsageError(
                f"In the form's field {part.name}, only type=a/b and filename= may follow a semicolon. "
                "If it is part of the value, use --form-string."
            )


def _guessed_type(part: FormPart) -> str | None:
    names = (part.filename or "", part.path or "")
    kind = next((kind for name in names for ending, kind in _TYPES.items() if name.lower().endswith(ending)), None)
    if part.filename is None:
        return None if kind == "text/plain" else kind
    return kind or ("application/octet-stream" if part.path else None)
