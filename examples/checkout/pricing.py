"""The second service, which knows what things cost."""

from fastapi import FastAPI

app = FastAPI()
CENTS = {"tea": 450, "mug": 1200}


@app.get("/prices/{sku}")
async def price(sku: str):
    return {"cents": CENTS[sku]}
