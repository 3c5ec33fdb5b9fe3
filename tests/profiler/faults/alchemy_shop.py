"""The shop on FastAPI and SQLAlchemy's asyncio. A comment marks the line that each fault's finding must name."""

import asyncio
import contextlib
import hashlib
import os

import httpx
from fastapi import Depends, FastAPI
from sqlalchemy import ForeignKey, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncAttrs, async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, selectinload

FAULT, FIXED = os.environ["FAULT"], bool(os.environ["FIXED"])
URL = os.environ["DATABASE_URL"].replace("postgresql://", "postgresql+asyncpg://")
engine = create_async_engine(URL, pool_size=5, max_overflow=0)
Session = async_sessionmaker(engine)
upstream = httpx.AsyncClient(base_url=os.environ["UPSTREAM"])
engines = []


class Base(AsyncAttrs, DeclarativeBase):
    pass


class Owner(Base):
    __tablename__ = "owner"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    visits: Mapped[int]


class Item(Base):
    __tablename__ = "item"
    id: Mapped[int] = mapped_column(primary_key=True)
    code: Mapped[str]
    owner_id: Mapped[int] = mapped_column(ForeignKey("owner.id"))
    owner: Mapped[Owner] = relationship()


async def repeat(db, n):
    query = select(Item).where(Item.id <= 30).options(*[selectinload(Item.owner)] * FIXED)
    for item in await db.scalars(query):
        await item.awaitable_attrs.owner  # repeat


async def scan(db, n):
    await db.scalars(select(Item).where(Item.code == f"code-{n}"))  # scan


async def row_lock(db, n):
    await db.execute(update(Owner).where(Owner.id == (n if FIXED else 1)).values(visits=Owner.visits + 1))  # row-lock
    await upstream.get("/audit")
    await db.commit()


async def leak(db, n):
    engines.append(engine if FIXED else create_async_engine(URL))
    async with engines[-1].connect() as connection:  # leak
        await connection.scalar(select(func.count(Owner.id)))


async def second_connection(db, n):
    await db.get(Owner, n)  # second-connection
    async with Session() as other:
        await (db if FIXED else other).scalar(select(func.count(Owner.id)))


async def call_in_transaction(db, n):
    await db.get(Owner, n)  # call-in-transaction
    if FIXED:
        await db.commit()
    for _ in range(3):
        await upstream.get(f"/prices/{n}")


async def blocking(db, n):
    name = (await db.get(Owner, n)).name.encode()
    await db.commit()
    if FIXED:
        return await asyncio.to_thread(hashlib.pbkdf2_hmac, "sha256", name, b"salt", 200_000)
    return hashlib.pbkdf2_hmac("sha256", name, b"salt", 200_000)  # blocking


@contextlib.asynccontextmanager
async def lifespan(app):
    if FAULT == "scan" and not FIXED:
        async with engine.begin() as connection:
            await connection.execute(text("drop index item_code"))
    yield


async def session():
    async with Session() as db:
        yield db


app = FastAPI(lifespan=lifespan)
DB = Depends(session)


@app.get("/work")
async def work(n: int, db=DB):
    await globals()[FAULT.replace("-", "_")](db, n)


@app.get("/cheap")
async def cheap(n: int, db=DB):
    return (await db.get(Item, n)).code
