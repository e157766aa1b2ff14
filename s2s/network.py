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
