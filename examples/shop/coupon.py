from loadgen import Burst, Postgres, Scenario, Service, checks

scenario = Scenario(
    "coupon",
    service=Service(
        ".venv/bin/gunicorn shop.wsgi --workers 2 --threads 4 --bind 127.0.0.1:{port}",
        setup=".venv/bin/python manage.py createsuperuser --no-input --username ada --email ada@example.com",
        env={"DATABASE_URL": "{postgres}", "DJANGO_SUPERUSER_PASSWORD": "throwaway"},
    ),
    postgres=Postgres(migrate=".venv/bin/python manage.py migrate"),
    load=Burst(users=8),
)


@scenario.on_start
def log_in(user):
    user.get("/accounts/login/")
    form = {"username": "ada", "password": "throwaway", "csrfmiddlewaretoken": user.cookies["csrftoken"]}
    assert user.post("/accounts/login/", data=form).status == 302, "the login was refused"
    user.headers["X-CSRFToken"] = user.cookies["csrftoken"]


@scenario.before_round
async def new_coupon(state):
    return await state.postgres.fetchval("insert into shop_coupon values (gen_random_uuid(), false) returning code")


@scenario.task
def redeem(user):
    user.post("/redeem/", data={"code": user.data})


scenario.check(checks.AtMostOk("redeem", 1), checks.Counter("redeem", sql="select count(*) from shop_redemption"))
