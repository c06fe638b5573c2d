import json

import msgpack
import pytest

from tests.support import ROOT
from tests.support.wire import Receiver

RECORDINGS = sorted((ROOT / "tests/data/wire").glob("*.bin"))
every_recording = pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)


def expected(path):
    known = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    events = [(event["tag"], event["time_ns"], event["record"]) for event in known["events"]]
    return events, [msgpack.packb({"ack": chunk}) for chunk in known["acks"]]


def test_the_recordings_are_there():
    assert len(RECORDINGS) >= 17


@every_recording
def test_a_recording_gives_its_events_and_acks(path, receive):
    received = receive(path.read_bytes())
    assert (received.events, received.acks) == expected(path)
    assert not received.bad
    assert received.framer.unfinished == received.framer.buffered == 0


@every_recording
def test_a_recording_cut_anywhere_gives_the_same(path):
    stream, outcome = path.read_bytes(), expected(path)
    for cut in range(1, len(stream)):
        received = Receiver().read(stream[:cut])
        assert received.events == outcome[0][: len(received.events)]
        received.read(stream[cut:])
        assert (received.events, received.acks) == outcome
