"""A box office. Without CAREFUL=1, the endpoints marked "racy" leave out the lock or the handler that they need."""

import contextlib
import datetime
import hashlib
import os
import secrets
import uuid
from decimal import Decimal
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from sqlalchemy import delete, func, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine
from tables import Base, Event, Reservation, Review, Token, User, Venue, Voucher, Wallet

CAREFUL = os.environ.get("CAREFUL") == "1"
engine = create_async_engine(os.environ["DATABASE_URL"].replace("postgresql://", "postgresql+asyncpg://"))
sessions = async_sessionmaker(engine, expire_on_commit=False)
Money = Annotated[Decimal, Field(gt=0, max_digits=10, decimal_places=2, examples=["25.00"])]


class Credentials(BaseModel):
    email: str = Field(pattern=r"^[^@\s]+@[^@\s]+\.\w+$", examples=["ada@example.com"])
    password: str = Field(min_length=8)


class SignUp(Credentials):
    display_name: str = Field(max_length=40)


class NewPassword(BaseModel):
    password: str = Field(min_length=8)


class Saved(BaseModel):
    id: int
    created_at: datetime.datetime


class UserOut(Saved):
    email: str
    display_name: str


class VenueIn(BaseModel):
    slug: str = Field(pattern=r"^[a-z0-9-]+$", max_length=30, examples=["town-hall"])
    name: str
    country: str = Field(pattern=r"^[A-Z]{2}$")


class VenueOut(VenueIn, Saved):
    pass


class EventIn(BaseModel):
    venue_id: int
    title: str = Field(min_length=3, max_length=80)
    starts_at: datetime.datetime
    capacity: int = Field(default=200, ge=1)


class EventChange(BaseModel):
    title: str | None = Field(default=None, min_length=3, max_length=80)


class EventOut(EventIn, Saved):
    published: bool
    likes: int


class ReservationIn(BaseModel):
    event_id: int
    seats: int = Field(ge=1, le=10, examples=[2])


class ReservationOut(ReservationIn):
    reference: uuid.UUID
    status: str


class ReviewIn(BaseModel):
    stars: int = Field(ge=1, le=5)
    text: str | None = None


class WalletIn(BaseModel):
    label: str = "Main"


class WalletOut(WalletIn, Saved):
    balance: Decimal


class Amount(BaseModel):
    amount: Money


class Transfer(Amount):
    from_wallet_id: int
    to_wallet_id: int


class VoucherIn(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{4}-[0-9]{4}$")
    worth: Money


class Redemption(BaseModel):
    code: str
    wallet_id: int


async def open_session():
    async with sessions() as session:
        yield session


Db = Annotated[AsyncSession, Depends(open_session)]


async def current_user(db: Db, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
    user = await db.scalar(select(User).join(Token).where(Token.value == bearer.credentials))
    if user is None:
        raise HTTPException(401, "Log in first")
    return user


Me = Annotated[User, Depends(current_user)]


async def one(db, table, *conditions, lock=False):
    query = select(table).where(*conditions)
    row = await db.scalar(query.with_for_update() if lock else query)
    if row is None:
        raise HTTPException(404, f"No such {table.__name__.lower()}")
    return row


async def save(db, row):
    db.add(row)
    try:
        await db.commit()
    except IntegrityError:
        raise HTTPException(409, "It conflicts with another") from None
    return row


def hashed(password):
    return hashlib.sha256(password.encode()).hexdigest()


@contextlib.asynccontextmanager
async def lifespan(app):
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield


public, private = APIRouter(prefix="/api"), APIRouter(prefix="/api", dependencies=[Depends(current_user)])


@public.post("/users", status_code=201, response_model=UserOut)
async def sign_up(body: SignUp, db: Db):
    return await save(db, User(email=body.email, display_name=body.display_name, password_hash=hashed(body.password)))


@public.post("/login")
async def log_in(body: Credentials, db: Db):
    user = await db.scalar(select(User).where(User.email == body.email))
    if user is None or user.password_hash != hashed(body.password):
        raise HTTPException(401, "Wrong email or password")
    token = await save(db, Token(value=secrets.token_hex(16), user_id=user.id))
    return {"access_token": token.value, "token_type": "bearer"}


@private.post("/logout", status_code=204)
async def log_out(db: Db, me: Me):
    await db.execute(delete(Token).where(Token.user_id == me.id))
    await db.commit()


@private.get("/users/me", response_model=UserOut)
async def read_me(me: Me):
    return me


@private.put("/users/me/password", status_code=204)
async def change_password(body: NewPassword, db: Db, me: Me):
    me.password_hash = hashed(body.password)
    await log_out(db, me)


@private.post("/venues", status_code=201, response_model=VenueOut)
async def add_venue(body: VenueIn, db: Db):
    """Racy: the unique constraint turns the second insert into a 500."""
    if await db.scalar(select(Venue.id).where(Venue.slug == body.slug)):
        raise HTTPException(409, "That slug is taken")
    if CAREFUL:
        return await save(db, Venue(**body.model_dump()))
    db.add(venue := Venue(**body.model_dump()))
    await db.commit()
    return venue


@private.get("/venues/{slug}", response_model=VenueOut)
async def read_venue(slug: str, db: Db):
    return await one(db, Venue, Venue.slug == slug)


@private.post("/events", status_code=201, response_model=EventOut)
async def add_event(body: EventIn, db: Db):
    await one(db, Venue, Venue.id == body.venue_id)
    if body.starts_at.astimezone(datetime.UTC) < datetime.datetime.now(datetime.UTC):
        raise HTTPException(422, "It must start in the future")
    return await save(db, Event(**body.model_dump()))


@private.get("/events", response_model=list[EventOut])
async def list_events(db: Db, limit: int = 20, offset: int = 0):
    return list(await db.scalars(select(Event).order_by(Event.id).limit(limit).offset(offset)))


@private.get("/events/{event_id}", response_model=EventOut)
async def read_event(event_id: int, db: Db):
    return await one(db, Event, Event.id == event_id)


@private.patch("/events/{event_id}", response_model=EventOut)
async def change_event(event_id: int, body: EventChange, db: Db):
    event = await one(db, Event, Event.id == event_id, lock=True)
    event.title = body.title or event.title
    return await save(db, event)


@private.delete("/events/{event_id}", status_code=204)
async def delete_event(event_id: int, db: Db):
    await db.delete(await one(db, Event, Event.id == event_id, lock=True))
    await db.commit()


@private.post("/events/{event_id}/publish", response_model=EventOut)
async def publish(event_id: int, db: Db):
    event = await one(db, Event, Event.id == event_id, lock=True)
    event.published = True
    return await save(db, event)


@private.post("/events/{event_id}/likes", response_model=EventOut)
async def like(event_id: int, db: Db):
    """Racy: a lost update."""
    event = await one(db, Event, Event.id == event_id, lock=CAREFUL)
    event.likes += 1
    return await save(db, event)


@private.post("/events/{event_id}/reviews", status_code=201, response_model=Saved)
async def review(event_id: int, body: ReviewIn, db: Db, me: Me):
    """Racy: a duplicate."""
    await one(db, Event, Event.id == event_id, lock=CAREFUL)
    if await db.scalar(select(Review.id).where(Review.event_id == event_id, Review.user_id == me.id)):
        raise HTTPException(409, "You have reviewed it already")
    return await save(db, Review(event_id=event_id, user_id=me.id, **body.model_dump()))


@private.post("/reservations", status_code=201, response_model=ReservationOut)
async def reserve(body: ReservationIn, db: Db, me: Me):
    """Racy: it sells the last seat twice."""
    event = await one(db, Event, Event.id == body.event_id, lock=CAREFUL)
    if not event.published:
        raise HTTPException(409, "It is not on sale yet")
    taken = select(func.sum(Reservation.seats)).where(Reservation.event_id == event.id, Reservation.status != "void")
    if (await db.scalar(taken) or 0) + body.seats > event.capacity:
        raise HTTPException(409, "Sold out")
    return await save(db, Reservation(user_id=me.id, **body.model_dump()))


async def leave_held(db, reference, status, lock):
    reservation = await one(db, Reservation, Reservation.reference == reference, lock=lock)
    if reservation.status != "held":
        raise HTTPException(409, f"It is {reservation.status}")
    reservation.status = status
    return await save(db, reservation)


@private.post("/reservations/{reference}/confirm", response_model=ReservationOut)
async def confirm(reference: uuid.UUID, db: Db):
    return await leave_held(db, reference, "confirmed", lock=True)


@private.post("/reservations/{reference}/cancel", response_model=ReservationOut)
async def cancel(reference: uuid.UUID, db: Db):
    """Racy: it voids a reservation that has just been confirmed."""
    return await leave_held(db, reference, "void", lock=CAREFUL)


@private.post("/wallets", status_code=201, response_model=WalletOut)
async def add_wallet(body: WalletIn, db: Db, me: Me):
    return await save(db, Wallet(user_id=me.id, label=body.label))


@private.get("/wallets/{wallet_id}", response_model=WalletOut)
async def read_wallet(wallet_id: int, db: Db, me: Me):
    return await one(db, Wallet, Wallet.id == wallet_id, Wallet.user_id == me.id)


async def credit(db, wallet_id, amount):
    change = update(Wallet).where(Wallet.id == wallet_id).values(balance=Wallet.balance + amount)
    if not (await db.execute(change)).rowcount:
        raise HTTPException(404, "No such wallet")
    await db.commit()


@private.post("/wallets/{wallet_id}/deposits", status_code=204)
async def deposit(wallet_id: int, body: Amount, db: Db):
    await credit(db, wallet_id, body.amount)


@private.post("/wallets/{wallet_id}/withdrawals", response_model=WalletOut)
async def withdraw(wallet_id: int, body: Amount, db: Db, me: Me):
    """Racy: it pays out the same money twice."""
    wallet = await one(db, Wallet, Wallet.id == wallet_id, Wallet.user_id == me.id, lock=CAREFUL)
    if wallet.balance < body.amount:
        raise HTTPException(400, "Not enough money")
    wallet.balance -= body.amount
    return await save(db, wallet)


@private.post("/transfers", status_code=204)
async def transfer(body: Transfer, db: Db):
    if body.from_wallet_id == body.to_wallet_id:
        raise HTTPException(422, "Choose two wallets")
    ids = sorted([body.from_wallet_id, body.to_wallet_id])
    wallets = {id: await one(db, Wallet, Wallet.id == id, lock=True) for id in ids}
    if wallets[body.from_wallet_id].balance < body.amount:
        raise HTTPException(400, "Not enough money")
    wallets[body.from_wallet_id].balance -= body.amount
    wallets[body.to_wallet_id].balance += body.amount
    await db.commit()


@private.post("/vouchers", status_code=201, response_model=VoucherIn)
async def add_voucher(body: VoucherIn, db: Db):
    return await save(db, Voucher(**body.model_dump()))


@private.post("/vouchers/redeem", status_code=204)
async def redeem(body: Redemption, db: Db):
    """Racy: a voucher is used twice."""
    voucher = await one(db, Voucher, Voucher.code == body.code, lock=CAREFUL)
    if voucher.used:
        raise HTTPException(409, "It has been used")
    voucher.used = True
    await credit(db, body.wallet_id, voucher.worth)


app = FastAPI(title="Box office", lifespan=lifespan)
app.include_router(public)
app.include_router(private)
