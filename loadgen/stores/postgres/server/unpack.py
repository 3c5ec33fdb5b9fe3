"""Turns each form that pg_dump writes into plain SQL."""

import asyncio
import gzip
import zlib
from pathlib import Path

from loadgen.errors import StageError, UsageError, writing
from loadgen.machine import logs
from loadgen.machine.workspace import Workspace
from loadgen.stores.postgres.server.programs import INSTALL, environment, find_client

# Real dumps shrink some 3 to 30 times, and gzip can reach 1,000.
MOST_GROWTH = 200
ANY_GROWTH_UP_TO = 64 * 2**20
# Lines and statements are read one by one, so their number sets the time. A real one takes over a byte, even packed.
MOST_LINES_A_BYTE = 8
ANY_LINES_UP_TO = 200_000


def head(path: Path) -> bytes:
    try:
        with (path / "toc.dat" if path.is_dir() else path).open("rb") as file:
            return file.read(512)
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. setup= is relative to the scenario file."
        ) from None


async def plain_sql(path: Path, scratch: Path, workspace: Workspace) -> Path:
    """Returns the file itself if it is plain SQL, or else an unpacked copy in `scratch`."""
    name, size = path.name, sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    if head(path).startswith(b"\x1f\x8b"):
        path = await _gunzip(path, scratch / "gunzipped")
    if head(path).startswith((b"PGDMP", b"toc.dat\0")):
        return await _pg_restore(path, name, size, scratch / "restored", workspace)
    return path


async def _gunzip(path: Path, plain: Path) -> Path:
    lines = 0
    with writing(plain), path.open("rb") as packed, gzip.open(packed) as source, plain.open("wb") as copy:
        try:
            while block := source.read(2**20):
                copy.write(block)
                lines += block.count(b"\n") + block.count(b";")
                _refuse_bomb(path.name, packed.tell(), copy.tell(), lines)
                await asyncio.sleep(0)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UsageError(f"{path.name} is cut short or damaged: {error}. Copy or dump it again.") from None
    return plain


async def _pg_restore(archive: Path, name: str, size: int, plain: Path, workspace: Workspace) -> Path:
    """Restores to a script and not to the server, so that an archive is adapted and known whole before it runs."""
    program, log = find_client("pg_restore"), plain.with_suffix(".log")
    if program is None:
        raise StageError(f"{name} needs Postgres's pg_restore, which was not found. {INSTALL}")
    # --create brings the database's own settings, such as its search_path.
    command = [str(program), "--create", f"--file={plain}", str(archive.absolute())]
    async with workspace.process("pg_restore", command, log=log, env=environment()) as process:
        code = None
        while code is None:
            code = await process.wait(0.05)
            _refuse_bomb(name, size, logs.size(plain))
    if code:
        said = logs.ending(log)
        newer = "A newer pg_dump wrote it: dump with --format=plain, or set LOADGEN_POSTGRES_BIN to a newer Postgres."
        remedy = newer if "unsupported version" in said else "If it is cut short or damaged, copy or dump it again."
        raise UsageError(f"pg_restore cannot read {name}. {remedy} {said}")
    return plain


def _refuse_bomb(name: str, packed: int, unpacked: int, lines: int = 0) -> None:
    if lines > ANY_LINES_UP_TO + MOST_LINES_A_BYTE * packed:
        raise UsageError(
            f"{name} unpacks to over {MOST_LINES_A_BYTE} lines or statements for each of its bytes, as a compression "
            "bomb does. If it is a real dump, give it uncompressed."
        )
    if unpacked > max(ANY_GROWTH_UP_TO, MOST_GROWTH * packed):
        raise UsageError(
            f"{name} unpacks to over {MOST_GROWTH} times its size, as a compression bomb does. "
            "If it is a real dump, give it uncompressed."
        )
