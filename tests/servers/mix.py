"""An ASGI app that answers /STATUS, after ?wait= seconds."""

import asyncio


async def app(scope, receive, send):
    if scope["type"] == "http":
        await asyncio.sleep(float(scope["query_string"].partition(b"wait=")[2] or 0))
        await send({"type": "http.response.start", "status": int(scope["path"].split("/")[1])})
        await send({"type": "http.response.body", "body": b"{}"})
