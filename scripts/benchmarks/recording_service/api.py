"""Eight kinds of thing, each with five operations. None races."""

import os
import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel
from sqlalchemy import Column, Integer, MetaData, String, Table, create_engine

KINDS = ("projects", "tickets", "labels", "invoices", "customers", "products", "notes", "teams")

engine = create_engine(os.environ["DATABASE_URL"].replace("postgresql://", "postgresql+psycopg://"))
metadata = MetaData()
tokens = Table("tokens", metadata, Column("token", String, primary_key=True))
app = FastAPI()


class Thing(BaseModel):
    name: str


def signed_in(authorization: Annotated[str, Header()]):
    with engine.begin() as db:
        if not db.execute(tokens.select().where(tokens.c.token == authorization.removeprefix("Bearer "))).first():
            raise HTTPException(401)


def one(statement):
    with engine.begin() as db:
        if row := db.execute(statement).mappings().first():
            return dict(row)
    raise HTTPException(404)


@app.post("/tokens", status_code=201)
def log_in():
    return one(tokens.insert().values(token=secrets.token_urlsafe()).returning(tokens))


def routes(kind):
    columns = Column("id", Integer, primary_key=True), Column("name", String), Column("stars", Integer, default=0)
    table, router = Table(kind, metadata, *columns), APIRouter(prefix=f"/{kind}", dependencies=[Depends(signed_in)])

    @router.post("", status_code=201)
    def create(thing: Thing):
        return one(table.insert().values(name=thing.name).returning(table))

    @router.get("/{id}")
    def read(id: int):
        return one(table.select().where(table.c.id == id))

    @router.put("/{id}")
    def rename(id: int, thing: Thing):
        return one(table.update().where(table.c.id == id).values(name=thing.name).returning(table))

    @router.post("/{id}/star")
    def star(id: int):
        return one(table.update().where(table.c.id == id).values(stars=table.c.stars + 1).returning(table))

    @router.delete("/{id}")
    def delete(id: int):
        return one(table.delete().where(table.c.id == id).returning(table))

    return router


for kind in KINDS:
    app.include_router(routes(kind))
metadata.create_all(engine)
