"""The API, which takes orders and tells a customer over a WebSocket when one is paid."""

import os

import httpx
from fastapi import FastAPI, WebSocket
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from redis.asyncio import Redis
from worker import charge

app = FastAPI()
redis = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True, max_connections=10_000)
pricing = httpx.AsyncClient(base_url=os.environ["PRICING_URL"])


class Order(BaseModel):
    sku: str


@app.put("/orders/{id}", status_code=202)
async def place(id: str, order: Order):
    cents = (await pricing.get(f"/prices/{order.sku}")).raise_for_status().json()["cents"]
    if await redis.set(f"placed:{id}", cents, nx=True):
        await run_in_threadpool(charge.delay, id, cents)
    return {"cents": cents}


@app.websocket("/orders/{id}/events")
async def events(socket: WebSocket, id: str):
    async with redis.pubsub() as channel:
        await channel.subscribe(f"order:{id}")
        await channel.get_message(timeout=None)  # Only once Redis has confirmed it can no event be missed.
        await socket.accept()
        event = await channel.get_message(timeout=None)
        await socket.send_json({"order": id, "state": event["data"]})
