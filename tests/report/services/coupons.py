"""A coupon that `free` redeems many times over, and `locked` once, behind a lock that every request waits for."""

import asyncio
import os


class Shop:
    def __init__(self):
        self.lock, self.redeemed = asyncio.Lock(), set()

    async def serve(self, path):
        async with self.lock if os.environ["LOCK"] else asyncio.Lock():
            taken = path in self.redeemed
            await asyncio.sleep(0.03)
            if path.startswith("/redeem"):
                self.redeemed.add(path)
        return 409 if taken else 200


shop = Shop()


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": await shop.serve(scope["path"])})
    await send({"type": "http.response.body"})
