"""`s2s doctor`: what this machine has, and whether the config works on it."""

import logging
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from logging.handlers import BufferingHandler
from typing import Annotated

import typer

from s2s import S2SError
from s2s_handlers._shared import hub, nvidia
from s2s_pipelines.cli.doctor_report import Report
from s2s_pipelines.cli.options import with_config
from s2s_pipelines.config import Config, extras, hardware
from s2s_pipelines.loading.handlers import needed_extras

log = logging.getLogger(__name__)

_PACKAGES = (
    "s2s",
    "ctranslate2",
    "onnxruntime",
    "torch",
    "triton",
    "transformers",
    "mlx",
    "mlx-audio",
    "mlx-lm",
)


@with_config
def doctor(
    config: Config,
    devices: Annotated[
        bool, typer.Option("--devices", help="Only list the microphones and speakers by name.")
    ] = False,
) -> None:
    """Check every stage and a whole call, in a report that is safe to paste. Exits with 1 on a fault."""
    from s2s_pipelines.cli.doctor_checkup import Checkup

    if devices:
        _list_devices()
        return
    hub.configure(config.models.cache_dir, config.models.local_files_only)
    report = Report(config)
    with _captured_logs() as logged, hub.asking_again():
        _check_extras(config, report)  # first, since installing one starts the process over
        _describe_machine(config, report)
        _check_devices(config, report)
        Checkup(config, report, logged).run()
    report.conclude()
    if report.failed:
        raise typer.Exit(1)


@contextmanager
def _captured_logs() -> Iterator[BufferingHandler]:
    """Logs are not scrubbed, so they reach the terminal only with --verbose."""
    root, logged = logging.getLogger(), BufferingHandler(10_000)
    usual = root.handlers
    root.handlers = [logged, *usual] if log.isEnabledFor(logging.DEBUG) else [logged]
    logging.captureWarnings(True)
    try:
        yield logged
    finally:
        logging.captureWarnings(False)
        root.handlers = usual


def _check_extras(config: Config, report: Report) -> None:
    needed = sorted(set(needed_extras(config)))
    try:
        extras.require(*needed)
    except S2SError:  # its command is full of paths
        absent = extras.missing(*needed)
        commands = f'`scripts/setup {" ".join(absent)}` or `pip install ".[{",".join(absent)}]"`'
        report.row("FAIL", "extras", f"This needs the {' and '.join(absent)} extra. In a clone: {commands}")
    else:
        report.row("ok", "extras", f"this config needs {', '.join(needed) or 'none'}")


def _describe_machine(config: Config, report: Report) -> None:
    found = hardware.detect()
    system = f"{platform.system()} {platform.machine()}"
    if found.apple_silicon:
        chip = subprocess.run(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], capture_output=True, text=True
        )
        system = f"macOS {platform.mac_ver()[0]}, {chip.stdout.strip()}"
    lines = [f"{system}, {found.cores} cores, {found.memory_gb:.0f} GB"]
    if gpu := nvidia.find_gpu():
        lines.append(f"{gpu.name}, driver {gpu.driver}, {gpu.free_gb:.1f} of {gpu.total_gb:.0f} GB free")
        if gpu.s2s_gb:
            lines.append(f"Another s2s holds {gpu.s2s_gb:.1f} GB. Stop it if a model does not fit below.")
    report.row("", "hardware", *lines)
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    report.row("", "versions", ", ".join(versions))
    report.row("", "preset", *config.notes)


def _check_devices(config: Config, report: Report) -> None:
    from s2s.transports.local.devices import list_devices
    from s2s.transports.local.sound_card import LocalAudio

    audio = config.audio
    try:
        microphones, speakers = list_devices("input"), list_devices("output")
        # A headset is often named after its owner.
        report.scrubber.hide("device", [device.name for device in (*microphones, *speakers)])
        route = LocalAudio(audio.input, audio.output, audio.echo_cancellation).route
    except S2SError as error:
        # A server needs no sound card, but a device that the config names should be there.
        report.row("FAIL" if audio.input or audio.output else "warn", "sound", str(error))
    else:
        counts = f"microphones: {len(microphones)}, speakers: {len(speakers)} (--devices lists them)"
        echo = f"echo cancellation {'on' if audio.echo_cancellation else 'off'}"
        report.row("ok", "sound", f"{counts}; {route.rate / 1000:g} kHz, {echo}")


def _list_devices() -> None:
    from s2s.transports.local.devices import NOUNS, list_devices

    for kind, noun in NOUNS.items():
        names = [f"{device}{' (the default)' if device.default else ''}" for device in list_devices(kind)]
        typer.echo("\n  ".join([f"{noun.capitalize()}s (audio.{kind}):", *(names or ["none"])]))
