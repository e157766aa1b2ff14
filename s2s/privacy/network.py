"""What may leave this machine: nothing that the config does not name."""

import ipaddress
import os
from urllib.parse import urlsplit

# Libraries read these once, on import. Child processes inherit them.
_NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
_PRIVATE_DOMAINS = (".localhost", ".local", ".lan", ".home.arpa", ".internal")


def disable_telemetry() -> None:
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def is_loopback(url: str) -> bool:
    """Whether the URL names this machine. Then no client may use a proxy, whatever `HTTP_PROXY` says."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0, and people copy it


def is_private(url: str) -> bool:
    """Whether the URL is surely on this machine or its own network. No name is looked up."""
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
