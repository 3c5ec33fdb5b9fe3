"""The shop on Django under ASGI. A comment marks the line that each fault's finding must name."""

import os

import dj_database_url
import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import connection, models, transaction
from django.http import JsonResponse
from django.urls import path

FAULT, FIXED = os.environ["FAULT"], bool(os.environ["FIXED"])
DATABASE = dj_database_url.config(conn_max_age=600 if FAULT == "leak" and not FIXED else 0)
settings.configure(SECRET_KEY="x", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__, DATABASES={"default": DATABASE})
django.setup()


class Owner(models.Model):
    name = models.TextField()
    visits = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "owner"


class Item(models.Model):
    code = models.TextField()
    owner = models.ForeignKey(Owner, models.CASCADE)

    class Meta:
        app_label, db_table = "shop", "item"


def repeat(request):
    items = Item.objects.select_related("owner") if FIXED else Item.objects
    return JsonResponse({item.id: item.owner.name for item in items.filter(id__lte=90)})  # repeat


async def scan(request):
    items = Item.objects.filter(**{"code" if FIXED else "code__iexact": f"code-{request.GET['n']}"})
    return JsonResponse({"n": await items.acount()})  # scan


@transaction.atomic
def row_lock(request):
    Owner.objects.select_for_update().get(id=request.GET["n"] if FIXED else 1)  # row-lock
    connection.cursor().execute("select pg_sleep(0.2)")
    return JsonResponse({})


def cheap(request):
    return JsonResponse({"code": Item.objects.get(id=request.GET["n"]).code})  # leak


leak = cheap
urlpatterns = [path("work", globals()[FAULT.replace("-", "_")]), path("cheap", cheap)]
app = get_asgi_application()
