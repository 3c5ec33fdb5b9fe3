"""A release test: a copy of the database, migrated, under a ramp, a plateau and a spike."""

from loadgen import Limits, Postgres, Scenario, Service, Shape, checks

scenario = Scenario(
    "release",
    service=Service(
        ".venv/bin/gunicorn gallery.wsgi --threads 8 --bind 127.0.0.1:{port}",
        env={"DATABASE_URL": "{postgres}", "MEDIA_ROOT": "{tmp}"},
    ),
    postgres=Postgres(setup="gallery.sql.gz", migrate=".venv/bin/python manage.py migrate"),
    load=Shape(per_second=[(10, 20), (10, 20), (0, 50), (4, 50), (0, 20), (5, 20)]),
    limits=Limits(per={"upload": Limits(p95=2), "*": Limits(p95=1)}),
)


@scenario.on_start
def log_in(user):
    user.get("/accounts/login/")
    form = {"username": f"user{user.index % 10}", "password": "throwaway"}
    page = user.post("/accounts/login/", data=form, headers={"X-CSRFToken": user.cookies["csrftoken"]}, follow=True)
    assert page.path == "/photos/", "the log-in was refused"
    user.headers["X-CSRFToken"] = user.cookies["csrftoken"]


@scenario.task(weight=4)
def browse(user):
    user.get("/photos/", name="list")
    user.get(f"/photos/{user.random.randint(1, 30)}/", name="photo")


@scenario.task
def share(user):
    title = user.unique()
    files = {"photo": ("cat.png", user.random.randbytes(20_000))}
    photo = user.post("/photos/new/", files=files, data={"title": title}, name="upload", key=title)
    events = user.events(f"/photos/{photo.json()['id']}/progress/", name="progress")
    assert [event.data for event in events if event.event == "done"] == ["20000"], "the photo was not stored whole"


scenario.check(checks.ExactlyOnce("upload", sql="select title from gallery_photo"))
