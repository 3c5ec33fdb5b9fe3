"""Makes an empty cluster. initdb takes a second to make one, so its result is kept in the user's cache folder."""

import contextlib
import hashlib
import os
import secrets
import shutil
import tempfile
import zlib
from pathlib import Path

import msgspec

from loadgen.errors import StageError, writing
from loadgen.machine import logs
from loadgen.machine.workspace import Workspace
from loadgen.stores.postgres.server.programs import account, environment, hand_over

USER = "loadgen"
_OPTIONS = (f"--username={USER}", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")


class _ClusterFile(msgspec.Struct, array_like=True):
    """`content` lacks the zeros at the file's end, which are most of the write-ahead log."""

    path: str
    size: int
    content: memoryview


class _Image(msgspec.Struct):
    """A cluster is kept as one file, so that neither a cache cleaner nor another run can leave half of it."""

    password: str
    folders: list[str]
    files: list[_ClusterFile]


async def make_empty(binaries: Path, data: Path, workspace: Workspace, log: Path) -> str:
    """Fills the folder `data`, and returns the password. Other runs know it, so it must be changed at once."""
    # Where the user's cache cannot be written, the later stages of this run still find the result.
    places = [*_cached(binaries), data.with_name("initdb")]
    for place in places:
        if image := _load(place):
            with writing(data):
                _unpack(image, data)
            return image.password
    password = await _initdb(binaries, data, workspace, log)
    packed = msgspec.msgpack.encode(_pack(data, password))
    for place in places:
        with contextlib.suppress(OSError):
            _store(packed, place)
            break
    return password


def _cached(binaries: Path) -> list[Path]:
    """initdb writes the machine's time zone into the cluster's settings, so that is part of the name."""
    server = (binaries / "postgres").stat()
    zone = (os.environ.get("TZ"), os.path.realpath("/etc/localtime"))
    key = repr((str(binaries), server.st_size, server.st_mtime_ns, _OPTIONS, zone))
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    name = f"initdb-{os.geteuid()}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return [home / "loadgen" / name] if home.is_absolute() else []


async def _initdb(binaries: Path, data: Path, workspace: Workspace, log: Path) -> str:
    password, file = secrets.token_hex(16), data.with_suffix(".password")
    with writing(file):
        file.write_text(password)
    hand_over(file)
    command = [str(binaries / "initdb"), f"--pgdata={data}", f"--pwfile={file}", *_OPTIONS]
    async with workspace.process("initdb", command, log=log, cwd=data.parent, env=environment(), **account()) as initdb:
        if await initdb.wait(120) != 0:
            raise StageError(f"initdb could not make a private Postgres cluster. {logs.ending(log)}")
    log.write_bytes(b"")
    return password


def _pack(data: Path, password: str) -> _Image:
    image = _Image(password, [], [])
    for path in sorted(data.rglob("*")):
        name = str(path.relative_to(data))
        if path.is_dir():
            image.folders.append(name)
        else:
            content = path.read_bytes()
            image.files.append(_ClusterFile(name, len(content), memoryview(content.rstrip(b"\0"))))
    return image


def _unpack(image: _Image, data: Path) -> None:
    owner = account()
    for folder in ("", *image.folders):
        (data / folder).mkdir(mode=0o700)
        hand_over(data / folder)
    for file in image.files:
        with open(f"{data}/{file.path}", "wb") as copy:
            copy.write(file.content)
            copy.truncate(file.size)
            if owner:
                os.fchown(copy.fileno(), owner["user"], owner["group"])


def _store(packed: bytes, place: Path) -> None:
    place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(dir=place.parent)
    try:
        draft = Path(folder, place.name)
        with open(draft, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.writelines([zlib.crc32(packed).to_bytes(4), packed])
        draft.replace(place)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _load(place: Path) -> _Image | None:
    """Returns None for an image that is missing, damaged or someone else's."""
    with contextlib.suppress(OSError, msgspec.DecodeError), place.open("rb") as file:
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            checksum, packed = int.from_bytes(file.read(4)), file.read()
            if zlib.crc32(packed) == checksum:
                return msgspec.msgpack.decode(packed, type=_Image)
    return None
