"""Views with a race. Each has a correct twin in correct.py."""

from django.core.cache import cache
from django.db import transaction
from django.http import JsonResponse

from club.common import audit, refuse
from club.models import Account, Booking, Coupon, Event, Post, Product, Shift, Subscriber, Tag


def like(request, pk):
    post = Post.objects.get(pk=pk)
    post.likes += 1
    post.save()
    return JsonResponse({"likes": post.likes})


def redeem(request, code):
    coupon = Coupon.objects.get(code=code)
    if coupon.used_by_id:
        return refuse("already used")
    coupon.used_by = request.user
    coupon.save()
    audit(request, "redeem", code=code)
    return JsonResponse({"discount": 10})


def subscribe(request):
    subscriber, created = Subscriber.objects.get_or_create(email=request.POST["email"])
    return JsonResponse({"id": subscriber.pk}, status=201 if created else 200)


def add_tag(request):
    tag = Tag.objects.filter(name=request.POST["name"]).first() or Tag.objects.create(name=request.POST["name"])
    return JsonResponse({"id": tag.pk})


@transaction.atomic
def leave_shift(request, team, person):
    if Shift.objects.filter(team=team, on_call=True).count() < 2:
        return refuse("someone must stay on call")
    Shift.objects.filter(team=team, person=person).update(on_call=False)
    return JsonResponse({})


@transaction.atomic
def book(request, pk):
    event = Event.objects.get(pk=pk)
    if event.booking_set.count() >= event.seats:
        return refuse("sold out")
    booking = Booking.objects.create(event=event, guest=request.user)
    return JsonResponse({"id": booking.pk}, status=201)


@transaction.atomic
def transfer(request, source, target):
    payer = Account.objects.select_for_update().get(pk=source)
    payee = Account.objects.select_for_update().get(pk=target)
    payer.balance -= 10
    payee.balance += 10
    payer.save()
    payee.save()
    return JsonResponse({"balance": payer.balance})


def download(request):
    used = cache.get("downloads", 0)
    if used >= 100:
        return refuse("over quota")
    cache.set("downloads", used + 1, 3600)
    return JsonResponse({"left": 99 - used})


def price(request, pk):
    if (amount := cache.get(f"price:{pk}")) is None:
        amount = Product.objects.get(pk=pk).price
        cache.set(f"price:{pk}", amount, 600)
    return JsonResponse({"price": amount})


def set_price(request, pk):
    Product.objects.filter(pk=pk).update(price=request.POST["price"])
    cache.delete(f"price:{pk}")
    return JsonResponse({})
