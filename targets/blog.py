"""A blog in Postgres: a front page of posts with their authors, and a search for a reader's comments."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

VARIANT = os.environ.get("VARIANT", "tuned")


async def posts_one_by_one(db: asyncpg.Pool) -> list[dict[str, str]]:
    """Slow: one statement for the posts, and one more for each post's author."""
    posts = []
    for post in await db.fetch("select title, author_id from posts order by id desc limit 40"):
        author = await db.fetchval("select name from authors where id = $1", post["author_id"])
        posts.append({"title": post["title"], "author": author})
    return posts


async def posts_joined(db: asyncpg.Pool) -> list[dict[str, str]]:
    """Quick: one statement fetches both."""
    query = "select title, name as author from posts p join authors a on a.id = author_id order by p.id desc limit 40"
    return [dict(row) for row in await db.fetch(query)]


async def comments_scanned(db: asyncpg.Pool, email: str) -> list[asyncpg.Record]:
    """Slow: the index is on email and not on lower(email), so Postgres reads every comment."""
    return list(await db.fetch("select post_id, body from comments where lower(email) = lower($1)", email))


async def comments_indexed(db: asyncpg.Pool, email: str) -> list[asyncpg.Record]:
    """Quick: addresses are stored in lower case, so only the one searched for needs lowering."""
    return list(await db.fetch("select post_id, body from comments where email = lower($1)", email))


async def get_posts(request: Request) -> Response:
    posts = posts_one_by_one if VARIANT == "n-plus-one" else posts_joined
    return JSONResponse(await posts(request.state.pool))


async def get_comments(request: Request) -> Response:
    comments = comments_scanned if VARIANT == "scan" else comments_indexed
    return JSONResponse([dict(row) for row in await comments(request.state.pool, request.query_params["email"])])


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, asyncpg.Pool]]:
    async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=5, max_size=5) as pool:
        yield {"pool": pool}


app = Starlette(routes=[Route("/posts", get_posts), Route("/comments", get_comments)], lifespan=lifespan)
