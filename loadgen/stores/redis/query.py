"""Reads the key or the pattern that a check's `redis=` names."""

from collections.abc import Mapping
from typing import Any


async def fetch_keys(redis: Any, key: str) -> Any:
    """Gives a key's content, or None if it is absent. A pattern gives a dict, by what its `*` matched."""
    if "*" not in key:
        return await _content(redis, key)
    prefix, _, suffix = key.partition("*")
    names = {_text(name) async for name in redis.scan_iter(match=key, count=1000)}
    values = {name: await _content(redis, name) for name in names}
    return {name.removeprefix(prefix).removesuffix(suffix): v for name, v in values.items() if v is not None}


async def _content(redis: Any, key: str) -> Any:
    match _text(await redis.type(key)):
        case "hash":
            return _fields(await redis.hgetall(key))
        case "list":
            return [_text(item) for item in await redis.lrange(key, 0, -1)]
        case "set":
            return sorted(_text(item) for item in await redis.smembers(key))
        case "zset":
            return {_text(member): score for member, score in await redis.zrange(key, 0, -1, withscores=True)}
        case "stream":
            return [_fields(fields) for _, fields in await redis.xrange(key)]
    return _text(await redis.get(key))


def _fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {_text(name): _text(value) for name, value in fields.items()}


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
