import json
import os

stock, sold = int(os.environ["STOCK"]), []


async def app(scope, receive, send):
    status = 200
    if scope["path"] == "/lose":
        sold.clear()
    elif scope["path"] == "/buy" and len(sold) < stock:
        sold.append(1)
    elif scope["path"] == "/buy":
        status = 409
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body", "body": json.dumps(len(sold)).encode()})
