"""What the coordinator and the load processes say to each other. Times are on the history's clock."""

import enum
import zlib
from typing import Literal

import msgspec
from msgspec import field

from loadgen.drive.measurement import Measurement
from loadgen.history.operation import Operation
from loadgen.results.figures import Generator, ScheduleFigures
from loadgen.scenario.loader import ScenarioFile
from loadgen.scenario.loads import Load
from loadgen.wire.target import Target

LENGTH_BYTES = 4
LONGEST_COMPARED_BYTES = 2**20
LONGEST_KEPT_REQUEST = 2**14


class TaskProgress(enum.IntEnum):
    """Says how far a task got. One that is `CUT_OFF` was ended in a sleep, and had more to do."""

    UNRUN = 0
    SILENT = 1
    CUT_OFF = 2
    RAN = 3


class Launch(msgspec.Struct, kw_only=True):
    """What a load process is started with. `channel` is its end of a socket pair; a worker has none."""

    role: Literal["local", "master", "worker"]
    source: ScenarioFile
    import_path: list[str] = field(default_factory=list)
    channel: int = -1
    host: str = ""
    port: int = 0
    remote: bool = False
    allowed_hosts: list[str] = field(default_factory=list)


class _Order(msgspec.Struct, tag=True):
    """Every load process gets every order, and takes its own share of the users."""


class Begin(_Order):
    """Spawn the users of a new stage. `token` makes `user.unique()` differ from every other stage's."""

    target: Target
    users: int
    process_count: int
    seed: int
    token: str
    allowed_hosts: list[str]
    timeout_s: float | None = None
    further: dict[str, Target] = field(default_factory=dict)


class Clock(msgspec.Struct):
    """The history's zero on one process's monotonic clock."""

    epoch: float
    uncertainty_s: float = 0.0


class Prepare(_Order):
    """Run on_start and prepare. `hang_ups` are pairs of share and seconds; `eager` asks for prompt batches.

    With `serial`, every hook runs for one user at a time.
    """

    round: int
    load: Load
    data_json: bytes
    clocks: list[Clock]
    hang_ups: list[tuple[float, float]]
    eager: bool
    serial: bool = False


class Proceed(_Order):
    """Every load process is Waiting, so all may go on."""


class Dial(_Order):
    """Connect the users, `pace_s` apart. `replace` are local ports to give up, or None for all of them."""

    pace_s: float
    replace: list[int] | None


class Arm(_Order):
    """Start the tasks, and hold each one's first request at the gate."""


class Release(_Order):
    """Send the rest of the held requests. If the service is `paused`, a Resume follows."""

    at: float
    paused: bool


class Resume(_Order):
    at: float


class Slices(msgspec.Struct):
    """A closed loop starts tasks only in the first `on_s` of each period. Another service has the second half."""

    on_s: float
    period_s: float
    count: int


class Start(_Order):
    """Start a round that has no gate."""

    at: float
    stagger_s: float = 0.0
    slices: Slices | None = None


class Command(_Order):
    """Have one user act, outside any round. Its load process answers with an Obeyed that has the same `ticket`.

    "restore", "copy" and "hang_up" get no answer: each is done before the next command is read.
    `name` is a task's, or a saved point's. With `pausing`, a task stops before each request but its first.
    """

    ticket: int
    user: int
    action: Literal["prepare", "run", "again", "go_on", "cancel", "save", "restore", "copy", "hang_up", "headers"]
    name: str = ""
    pausing: bool = False
    seeded: bool = False
    round: int = 0
    data_json: bytes = b"null"


class End(_Order):
    """Stop the users, whatever they are doing, and hand in what they recorded."""


class Ping(_Order):
    pass


class Reply(msgspec.Struct, tag=True):
    process_index: int


class Listening(Reply):
    port: int


class Ready(Reply):
    remote: bool
    digest: str


class Failed(Reply):
    """A load process cannot go on. `usage` says that the scenario is at fault, and not the machine."""

    message: str
    usage: bool = False


class Batch(Reply):
    """History lines, and the credentials seen since the last batch. An empty one is a sign of life.

    `users` are at work now. `printed` is the tasks' output, where writing it directly would tear the live view.
    """

    lines: bytes
    count: int
    secrets: list[str]
    users: int = 0
    printed: str = ""
    measurements: list[Measurement] = []


class Problem(msgspec.Struct, kw_only=True):
    """Something that went wrong in the user's code or in the generator, and how often."""

    check: Literal["tasks", "on_start", "prepare", "generator"]
    proven: bool
    message: str
    count: int = 1
    operations_json: bytes = b"[]"  # A key or a value can be an integer too large for MessagePack.

    def operations(self) -> list[Operation]:
        return msgspec.json.decode(self.operations_json, type=list[Operation])


class Armed(Reply):
    pass


class Waiting(Reply):
    """In a Prepare, this process has come to a point that none may pass before all are there."""


class Prepared(Reply):
    problems: list[Problem]


class Dialed(Reply):
    ports: list[int]


class Released(Reply):
    count: int
    first: float
    last: float


class Drained(Reply):
    """The round is over in this process.

    `recorded` is how many operations this process has sent since Begin. If `stuck`, its users were killed.

    `refused_set_up` says which refusal in set-up may be why tasks went wrong. `load` is the load as it ran, if that
    was only settled in the load process. `turns_missed` counts the users for whom a serial round had no time.
    `tasks` has the name of each task, and how far it got in this round.
    """

    problems: list[Problem]
    health: Generator
    schedule: ScheduleFigures | None
    recorded: int
    stuck: bool
    asserts_held: int
    refused_set_up: str = ""
    load: Load | None = None
    turns_missed: int = 0
    tasks: list[tuple[str, TaskProgress]] = []


class AnswerHead(msgspec.Struct):
    """Where an answer sent its caller, the cookies that it changed, and its headers. A deleted cookie is None."""

    location: str = ""
    cookies: dict[str, str | None] = {}
    headers: dict[str, str] = {}
    redirected_at: float = 0.0
    """The monotonic time at which the caller went on to the page that a redirect named, or 0."""
    request: str = ""
    """The start of what the caller sent for it, as text."""
    body: str = ""
    """The whole of a body of which the history keeps only the start."""
    checksum: str = ""
    """It stands for a body that is too long even for that."""

    def keep_long_body(self, content: bytes, codec: str = "utf-8") -> None:
        if len(content) > LONGEST_COMPARED_BYTES:
            self.checksum = f"{zlib.crc32(content):08x}"
        else:
            self.body = content.decode(codec, "replace")


class Obeyed(Reply):
    """The answer to a Command. If the task has only `paused`, another answer follows a "go_on"."""

    ticket: int
    problems: list[Problem] = []
    paused: bool = False
    headers: dict[str, str] = {}
    heads: list[AnswerHead] = []


class Ended(Reply):
    pass


class Pong(Reply):
    monotonic: float


Order = Begin | Prepare | Proceed | Dial | Arm | Release | Resume | Start | Command | End | Ping

encode = msgspec.msgpack.Encoder().encode
decode_order = msgspec.msgpack.Decoder(Order).decode
decode_reply = msgspec.msgpack.Decoder(
    Listening
    | Ready
    | Failed
    | Batch
    | Armed
    | Waiting
    | Prepared
    | Dialed
    | Released
    | Drained
    | Obeyed
    | Ended
    | Pong
).decode


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(LENGTH_BYTES) + payload
