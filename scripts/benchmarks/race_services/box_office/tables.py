import datetime
import uuid
from decimal import Decimal

from sqlalchemy import DateTime, ForeignKey, Numeric, func
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime.datetime] = mapped_column(DateTime(timezone=True), server_default=func.now())


class User(Base):
    __tablename__ = "users"
    email: Mapped[str] = mapped_column(unique=True)
    display_name: Mapped[str]
    password_hash: Mapped[str]


class Token(Base):
    __tablename__ = "tokens"
    value: Mapped[str] = mapped_column(unique=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))


class Venue(Base):
    __tablename__ = "venues"
    slug: Mapped[str] = mapped_column(unique=True)
    name: Mapped[str]
    country: Mapped[str]


class Event(Base):
    __tablename__ = "events"
    venue_id: Mapped[int] = mapped_column(ForeignKey("venues.id"))
    title: Mapped[str]
    starts_at: Mapped[datetime.datetime] = mapped_column(DateTime(timezone=True))
    capacity: Mapped[int]
    published: Mapped[bool] = mapped_column(default=False)
    likes: Mapped[int] = mapped_column(default=0)


class Reservation(Base):
    __tablename__ = "reservations"
    reference: Mapped[uuid.UUID] = mapped_column(default=uuid.uuid4, unique=True)
    event_id: Mapped[int] = mapped_column(ForeignKey("events.id", ondelete="CASCADE"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    seats: Mapped[int]
    status: Mapped[str] = mapped_column(default="held")


class Review(Base):
    __tablename__ = "reviews"
    event_id: Mapped[int] = mapped_column(ForeignKey("events.id", ondelete="CASCADE"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    stars: Mapped[int]
    text: Mapped[str | None]


class Wallet(Base):
    __tablename__ = "wallets"
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    label: Mapped[str]
    balance: Mapped[Decimal] = mapped_column(Numeric(10, 2), default=0)


class Voucher(Base):
    __tablename__ = "vouchers"
    code: Mapped[str] = mapped_column(unique=True)
    worth: Mapped[Decimal] = mapped_column(Numeric(10, 2))
    used: Mapped[bool] = mapped_column(default=False)
