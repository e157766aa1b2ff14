"""Makes the assistant appear as a device in Home Assistant, through MQTT discovery."""

import json
import re
from collections.abc import Collection
from typing import Any

# With several calls, the state shown is the one that comes last here.
STATES = ("idle", "asleep", "listening", "hearing", "thinking", "speaking")
_TEXT = "{{ value_json.text[:255] }}"  # the most that a sensor's state may hold; its attributes have it all


def announcements(
    discovery_prefix: str, prefix: str, transcripts: bool, commands: Collection[str]
) -> dict[str, str]:
    """Payloads by topic. There is one for each entity, since old releases of Home Assistant need that.

    An entity that is turned off gets an empty one, which removes it if an earlier run announced it.
    """
    enabled = {"state", "delay", *commands}
    if transcripts:
        enabled |= {"transcript", "reply"}
    if "ask" in commands:
        enabled.add("reply")

    def sensor(topic: str, template: str) -> dict[str, str]:
        return {
            "state_topic": f"{prefix}/{topic}",
            "json_attributes_topic": f"{prefix}/{topic}",
            "value_template": template,
        }

    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("sensor", "state"): {"state_topic": f"{prefix}/state", "device_class": "enum", "options": STATES},
        ("sensor", "transcript"): sensor("transcript", _TEXT),
        ("sensor", "reply"): sensor("reply", _TEXT),
        ("sensor", "delay"): {
            **sensor("timings", "{{ value_json.total_ms }}"),
            "device_class": "duration",
            "unit_of_measurement": "ms",
            "state_class": "measurement",
            "entity_category": "diagnostic",
        },
        ("notify", "say"): {"command_topic": f"{prefix}/say"},
        ("notify", "ask"): {"command_topic": f"{prefix}/ask"},
        ("button", "interrupt"): {"command_topic": f"{prefix}/interrupt"},
        ("switch", "mute"): {"command_topic": f"{prefix}/mute", "state_topic": f"{prefix}/muted"},
    }
    # Ids may hold only these characters. Others are spelt in hex, so that two rooms never share an id.
    device = re.sub(r"[^A-Za-z0-9_-]", lambda char: "_" if char[0] == "/" else char[0].encode().hex(), prefix)
    common = {
        "availability_topic": f"{prefix}/status",
        "device": {"identifiers": [f"s2s_{device}"], "name": prefix.replace("/", " "), "model": "s2s"},
        "origin": {"name": "s2s"},
    }
    messages = {}
    for (kind, name), fields in entities.items():
        entity = {"name": name.capitalize(), "unique_id": f"s2s_{device}_{name}", **fields, **common}
        topic = f"{discovery_prefix}/{kind}/{device}/{name}/config"
        messages[topic] = json.dumps(entity) if name in enabled else ""
    return messages
