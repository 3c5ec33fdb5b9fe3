import itertools

import pytest

from loadgen.wire.events import Event, EventParser
from loadgen.wire.reader import BadResponse

STREAM = '\ufeffdata: é\ndata:  two\n\n: ping\n\nevent: tick\nid: 7\ndata: {"n": 1}\n\nretry: 5\n\ndata\n\ndata: half'


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("step", [1, 5, 1000])
def test_events_however_they_are_split(line_end, step):
    raw = STREAM.replace("\n", line_end).encode()
    events = list(EventParser().parse(raw[start : start + step] for start in range(0, len(raw), step)))
    assert events == [Event("message", None, "é\n two"), Event("tick", "7", '{"n": 1}'), Event("message", "7", "")]
    assert events[1].json() == {"n": 1}


@pytest.mark.parametrize("part", [b"x" * 65536, b"data: " + b"x" * 1000 + b"\r\n"], ids=["one line", "many lines"])
def test_an_endless_event_is_refused_and_an_endless_stream_is_not(part):
    with pytest.raises(BadResponse, match="after 4 MiB"):
        next(EventParser().parse(itertools.repeat(part)))
    events = EventParser().parse(itertools.cycle([b"data: " + part.strip() + b"\r\n", b"\r\n"]))
    assert sum(1 for _ in itertools.islice(events, 5 * 2**20 // len(part))) > 0
    events.close()
    assert EventParser._shared_bytes == 0
