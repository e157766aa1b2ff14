"""Chromium and the server, together in a network namespace that has only loopback."""

import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

RIG = Path(__file__).with_name("rig.js")
LOOPBACK_RTC = "--allow-loopback-in-peer-connection"  # without it, Chromium finds no network here
QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@contextmanager
def namespace():
    """Yields the prefix that runs a command inside, or None where namespaces are not allowed."""
    script = "ip link set lo up && echo up && exec cat"
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        made = holder.stdout.readline() == b"up\n"
        yield entering(holder.pid) if made else None


def entering(pid):
    return ["nsenter", f"--target={pid}", "--user", "--net", "--preserve-credentials"]


@contextmanager
def chromium(playwright, executable, inside, folder, *flags):
    """Playwright drives it through pipes, so the test itself can stay outside."""
    launcher = folder / "chromium"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([*inside, executable])} "$@"\n')
    launcher.chmod(0o755)
    arguments = [*QUIET_FLAGS, "--autoplay-policy=no-user-gesture-required", *flags]
    browser = playwright.chromium.launch(executable_path=launcher, args=arguments)
    try:
        yield browser
    finally:
        browser.close()
