"""The site alone, for a client to drive: api_tests/ or smoke.sh."""

from loadgen import Postgres, Redis, Scenario, Service

scenario = Scenario(
    "club",
    service=Service(
        "{python} -m gunicorn club.wsgi --workers 2 --threads 4 --no-control-socket --bind 127.0.0.1:{port}",
        setup="{python} manage.py shell --command 'import club.seed'",
        env={"DATABASE_URL": "{postgres}", "REDIS_URL": "{redis}"},
    ),
    postgres=Postgres(migrate="{python} manage.py migrate --run-syncdb"),
    redis=Redis(),
)
