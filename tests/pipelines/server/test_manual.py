"""The manual leaves out no event and no route."""

import re
from typing import get_args

from openai.types.realtime import RealtimeClientEvent, RealtimeServerEvent

from tests.pipelines.server.clients import ROOT

MANUAL = (ROOT / "docs" / "realtime.md").read_text()


def test_every_event_of_the_protocol_and_of_our_own_is_named():
    classes = [
        kind for union in (RealtimeClientEvent, RealtimeServerEvent) for kind in get_args(get_args(union)[0])
    ]
    names = {get_args(kind.model_fields["type"].annotation)[0] for kind in classes}
    for path in (ROOT / "s2s" / "transports" / "realtime").glob("*.py"):
        names |= set(re.findall(r'"(s2s\.\w+)"', path.read_text()))
    assert len(names) > 55
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


def test_every_route_is_named():
    source = "".join(path.read_text() for path in (ROOT / "pipelines" / "s2s_pipelines").rglob("*.py"))
    routes = set(re.findall(r'@(?:app|router)\.\w+\("(/[^"]*)"', source))
    manuals = MANUAL + (ROOT / "docs" / "server.md").read_text()
    assert len(routes) > 10
    assert {route for route in routes if f"{route}`" not in manuals} == set()
