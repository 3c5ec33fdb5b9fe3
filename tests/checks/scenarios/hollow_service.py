"""A service that does no work. MODE says how it answers; the paths that checks read stay open, and never change."""

import asyncio
import os

from starlette.responses import HTMLResponse, JSONResponse

STATE = {"/count": 0, "/keys": [], "/total": 100, "/levels": {"a": 60, "b": 40}, "/cache": {"a": 60, "b": 40}}
ANSWERS = {
    "idle": JSONResponse(None),
    "refusing": JSONResponse({"detail": "no"}, 403),
    "log-in": HTMLResponse('<!doctype html><title>Shop</title><form method="post"><input type="password"></form>'),
}


async def app(scope, receive, send):
    if scope["path"] in STATE:
        return await JSONResponse(STATE[scope["path"]])(scope, receive, send)
    await asyncio.sleep(0.1 if scope["path"] == "/slow" else 0)
    await ANSWERS[os.environ["MODE"]](scope, receive, send)
