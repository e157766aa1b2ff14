"""`s2s voices`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from s2s import S2SError
from s2s_pipelines.cli.options import with_config
from s2s_pipelines.config import Config

if TYPE_CHECKING:
    from s2s_handlers.tts.qwen3.voices import VoiceLibrary

app = typer.Typer(help="Clone voices for Qwen3-TTS, and keep them.", no_args_is_help=True)


@app.command()
@with_config
def add(
    config: Config,
    name: Annotated[str, typer.Argument(help="What to call the voice.")],
    recording: Annotated[Path, typer.Argument(help="A sentence or two of the person's speech.")],
    text: Annotated[str, typer.Option(help="The recording's exact words, for a closer likeness.")] = "",
    model: Annotated[
        str | None, typer.Option(help="A Base checkpoint; by default the one of tts.model's size.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a voice of this name.")] = False,
) -> None:
    """Clone a voice from a recording, and save it."""
    import shlex

    from s2s.transports.local.files import read_audio
    from s2s_handlers._shared.hub import configure, fetch
    from s2s_handlers.tts.qwen3 import backends, cloning, handler
    from s2s_pipelines.config.extras import require

    library, options = _library(config), _options(config)
    if library.path(name).exists() and not replace:
        raise S2SError(f"There is a voice {name!r} already. Choose another name, or add --replace.")
    audio = read_audio(recording)
    cloning.check_recording(audio, text)
    require("torch")
    configure(config.models.cache_dir, config.models.local_files_only)
    if model is None:
        backend, _ = backends.choose(options.get("backend", "auto"), options.get("quantization"))
        model = options.get("model") or handler.default_model(backend)
        if not Path(model).expanduser().is_dir() and (size := re.search(r"Qwen3-TTS-12Hz-\d\.\dB", model)):
            model = f"Qwen/{size[0]}-Base"
    path = library.save(name, cloning.clone(fetch(model, handler.FILES), audio, text))
    settings = ["tts.type=qwen3", f"tts.model={model}", f"tts.voice={path.stem}"]
    settings += [f"tts.voices_dir={library.folder}"] if options.get("voices_dir") else []
    flags = " ".join(f"--set {shlex.quote(setting)}" for setting in settings)
    typer.echo(f'Saved {path}. Try it:\n  s2s say "Hello there." {flags}')


@app.command("list")
@with_config
def list_voices(config: Config) -> None:
    """List the saved voices."""
    from s2s_handlers._engine.models.qwen3_tts.network.config import FRAME_SECONDS

    library = _library(config)
    if not (names := library.names()):
        typer.echo(f"No voices are saved in {library.folder}. Make one with `s2s voices add`.", err=True)
    for name in names:
        try:
            voice = library.load(name)
            assert voice.vector is not None
            size = {1024: "0.6B", 2048: "1.7B"}.get(len(voice.vector), f"width {len(voice.vector)}")
            mode = (
                "x-vector"
                if voice.frames is None
                else f"in-context, {len(voice.frames) * FRAME_SECONDS:.1f} s"
            )
            about = f"{size} Base, {mode}"
        except S2SError as error:
            about = str(error)
        typer.echo(f"{name:{max(map(len, names))}}  {about}")


@app.command()
@with_config
def remove(config: Config, name: Annotated[str, typer.Argument(help="The voice to delete.")]) -> None:
    """Delete a saved voice."""
    _library(config).remove(name)
    typer.echo(f"Removed {name}.")


def _options(config: Config) -> dict[str, Any]:
    return dict(config.tts.options) if config.tts.type == "qwen3" else {}


def _library(config: Config) -> "VoiceLibrary":
    from s2s_handlers.tts.qwen3.voices import VoiceLibrary

    return VoiceLibrary(_options(config).get("voices_dir"))
