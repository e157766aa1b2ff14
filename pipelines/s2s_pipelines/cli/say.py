"""`s2s say`."""

import logging
import re
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from s2s import Audio, S2SError, Settings
from s2s.errors import StageError
from s2s.text import Sentence, decode_text
from s2s_pipelines.cli.options import stderr, with_config
from s2s_pipelines.config import Config

log = logging.getLogger(__name__)

MAX_CHARS = 10_000_000  # three times War and Peace
MAX_FAILURES_IN_A_ROW = 3  # then the fault is the model's, not the sentences'
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # in another program's output


@with_config
def say(
    config: Config,
    text: Annotated[
        str | None, typer.Argument(help="What to say. Left out or -, it is read from stdin.")
    ] = None,
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Read this text file instead.")] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save a .wav, .flac, .mp3, .m4a or .ogg; play nothing."),
    ] = None,
    voice: Annotated[str | None, typer.Option(help="One of the model's voices, or a saved one.")] = None,
) -> None:
    """Speak a text, on the speakers or into a file."""
    from s2s.transports.local.audio_output import AudioOutput
    from s2s.transports.speech.reading import Loudspeaker, Reader
    from s2s.transports.speech.requests import check_language
    from s2s_pipelines.config import extras
    from s2s_pipelines.loading.handlers import load_inserts, load_stage, needed_extras

    extras.require(*needed_extras(config, "tts"))  # it may start the process over, so before stdin is read
    text = _read(text, file)
    with ExitStack() as stack:
        if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # not under nohup
            signal.signal(signal.SIGHUP, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        saved = AudioOutput(output) if output else None
        take = (
            _saving(saved.write)
            if saved
            else stack.enter_context(closing(Loudspeaker(config.audio.output))).play
        )
        after_llm, after_tts = (
            [stack.enter_context(closing(handler)) for handler in load_inserts(config, place)]
            for place in ("after_llm", "after_tts")
        )
        tts = stack.enter_context(closing(load_stage(config, "tts")))
        settings = Settings(voice=voice, language=config.conversation.language)
        check_language(settings.language, tts)
        tts.check(settings)
        if saved:
            stack.enter_context(saved)  # last, so that it is closed before a model that is slow to stop
        reader = Reader(tts, settings, config.pronounce, after_llm, after_tts)
        _follow(stack.enter_context(closing(reader.read(text, take, live=not saved))), len(text))
        if saved and not saved.seconds:
            raise S2SError("The model made no sound of this text.")
    if saved:
        log.info("Saved %.1f s of speech to %s", saved.seconds, output)


def _saving(write: Callable[[Audio], None]) -> Callable[[Iterator[Audio]], None]:
    def save(sentence: Iterator[Audio]) -> None:
        for audio in sentence:
            write(audio)

    return save


def _read(text: str | None, file: Path | None) -> str:
    if text is not None and file:
        raise S2SError("Give a text or --file, not both.")
    if text is None and not file and sys.stdin.isatty():
        raise S2SError('Give a text, as in `s2s say "Hello there."`, or --file, or pipe one in.')
    if text in (None, "-"):
        most = 4 * MAX_CHARS + 4  # bytes, in the widest encoding
        try:
            with file.expanduser().open("rb") if file and str(file) != "-" else sys.stdin.buffer as source:
                data = source.read(most + 1)
            text = decode_text(data) if len(data) <= most else None
        except (OSError, S2SError) as error:
            raise S2SError(f"Cannot read {file or 'stdin'}: {getattr(error, 'strerror', error)}.") from None
    if text is None or len(text) > MAX_CHARS:
        raise S2SError(f"The text is longer than {MAX_CHARS:,} characters. Speak it a part at a time.")
    text = _COLOUR_CODES.sub("", text)
    if not any(character.isalnum() for character in text):
        raise S2SError("The text has no words to speak.")
    return text


def _follow(reading: Generator[tuple[Sentence, StageError | None], None, None], chars: int) -> None:
    """Show the progress, and name each sentence that failed. Raises at the end if any did."""
    from rich.progress import Progress

    number = failures = failures_in_a_row = 0
    with Progress(console=stderr, transient=True, disable=chars < 200 or not stderr.is_terminal) as progress:
        task = progress.add_task("Speaking", total=chars)
        for number, (sentence, error) in enumerate(reading, 1):
            progress.advance(task, len(sentence.written) + 1)
            failures_in_a_row = failures_in_a_row + 1 if error else 0
            if error:
                failures += 1
                log.warning(
                    "Sentence %d (%r) is missing or cut short: %s", number, sentence.written[:60], error
                )
            if failures_in_a_row == MAX_FAILURES_IN_A_ROW:
                raise S2SError(f"Stopped at sentence {number}, since {failures_in_a_row} in a row failed.")
    if failures:
        raise S2SError(f"{failures} of {number} sentences could not be spoken.")
