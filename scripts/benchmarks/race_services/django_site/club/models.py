import secrets
import uuid

from django.contrib.auth.models import User
from django.db import models


def new_secret():
    return secrets.token_urlsafe(24)


class Stamped(models.Model):
    created = models.DateTimeField(auto_now_add=True)
    modified = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


class Post(Stamped):
    body = models.TextField(default="")
    likes = models.IntegerField(default=0)
    version = models.IntegerField(default=0)


class Comment(Stamped):
    post = models.ForeignKey(Post, models.CASCADE)
    author = models.ForeignKey(User, models.CASCADE)
    text = models.TextField()


class Coupon(Stamped):
    code = models.CharField(max_length=20, unique=True)
    used_by = models.ForeignKey(User, models.SET_NULL, null=True)


class Subscriber(Stamped):
    email = models.EmailField()


class Handle(Stamped):
    name = models.CharField(max_length=40, unique=True)
    owner = models.ForeignKey(User, models.CASCADE)


class Tag(models.Model):
    name = models.CharField(max_length=40, unique=True)


class Preference(models.Model):
    name = models.CharField(max_length=40, unique=True)
    value = models.TextField()


class Shift(Stamped):
    team = models.CharField(max_length=20, db_index=True)
    person = models.IntegerField()
    on_call = models.BooleanField(default=True)


class Event(models.Model):
    seats = models.IntegerField()


class Booking(Stamped):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    event = models.ForeignKey(Event, models.CASCADE)
    guest = models.ForeignKey(User, models.CASCADE)


class Account(Stamped):
    balance = models.DecimalField(max_digits=10, decimal_places=2)


class Product(Stamped):
    price = models.IntegerField()
    stock = models.IntegerField(default=10)


class Order(Stamped):
    buyer = models.ForeignKey(User, models.CASCADE)
    reference = models.CharField(max_length=40, default="")


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
    product = models.ForeignKey(Product, models.PROTECT)


class ApiKey(Stamped):
    name = models.CharField(max_length=40, unique=True)
    secret = models.CharField(max_length=64, default=new_secret)
    last_used = models.BigIntegerField(default=0)


class Audit(models.Model):
    at = models.DateTimeField(auto_now_add=True)
    actor = models.ForeignKey(User, models.CASCADE)
    action = models.CharField(max_length=40)
    detail = models.JSONField()


class Heartbeat(models.Model):
    process = models.IntegerField(unique=True)
    seen = models.DateTimeField()
