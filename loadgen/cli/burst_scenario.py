"""The scenario behind `loadgen burst`. It is run like a user's file, never imported."""

from urllib.parse import urlsplit

import msgspec

from loadgen import Burst, Postgres, Scenario, Service, User, checks
from loadgen.redaction import credentials
from loadgen.scenario.burst_call import BurstCall

call = msgspec.json.decode(globals()["ARGUMENTS"], type=BurstCall)
origin, _ = call.split_url()
# The command that repeats the run holds these as they were typed, which is not how they go out.
secrets = [call.login] if call.login else []
for name, value in call.headers.items():
    if value and credentials.is_sensitive(name) and name not in call.standing_headers():
        secrets += filter(None, value if isinstance(value, list) else [value])

scenario = Scenario(
    f"burst {urlsplit(Service(url=origin).url or '').hostname}",
    service=Service(url=origin, headers=call.standing_headers(), ca=call.ca),
    postgres=Postgres(dsn=call.postgres) if call.postgres else None,
    load=Burst(),
    timeout=call.timeout,
    secrets=secrets,
)
if call.at_most_ok is not None:
    scenario.check(checks.AtMostOk(limit=call.at_most_ok))
if call.counter:
    scenario.check(checks.Counter(sql=call.counter))


@scenario.task
def request(user: User) -> None:
    user.request(**call.arguments({"round": user.round, "user": user.index, "unique": user.unique()}))
