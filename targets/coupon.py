"""Coupons in Postgres. Each may be redeemed once."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


async def naive(db: asyncpg.Pool, code: str) -> bool:
    """Wrong: two requests both see an unused coupon, and both redeem it."""
    if await db.fetchval("select used from coupons where code = $1", code) is not False:
        return False
    await db.execute("update coupons set used = true where code = $1", code)
    return True


async def atomic(db: asyncpg.Pool, code: str) -> bool:
    """Right: one statement checks and writes, so only one request finds the coupon unused."""
    return bool(await db.fetchval("update coupons set used = true where code = $1 and not used returning true", code))


redeem = {"naive": naive, "atomic": atomic}[os.environ.get("VARIANT", "atomic")]


async def post_redeem(request: Request) -> Response:
    if await redeem(request.state.pool, request.path_params["code"]):
        return JSONResponse({"discount": 10})
    return JSONResponse({"error": "already used"}, 409)


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, asyncpg.Pool]]:
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=5, max_size=5) as pool:
        yield {"pool": pool}


app = Starlette(routes=[Route("/coupons/{code}/redeem", post_redeem, methods=["POST"])], lifespan=lifespan)
