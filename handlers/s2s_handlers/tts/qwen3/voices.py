"""Saved voices: a safetensors file each, whose format docs/reference/qwen3-tts.md describes."""

import os
import re
from functools import lru_cache
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from s2s import S2SError
from s2s_handlers._engine.models.qwen3_tts.network.config import (
    CODEBOOK_SIZE,
    FRAME_CODES,
)
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Voice
from s2s_handlers._shared.files import data_folder, write_atomically

FORMAT, VERSION, SUFFIX = "s2s-qwen3-voice", 1, ".safetensors"
_NAME = re.compile(r"\w[\w-]{0,47}")


class VoiceLibrary:
    """A folder of voices. Names are kept in lower case, since some file systems ignore case."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self.folder = Path(folder).expanduser() if folder else data_folder() / "voices"

    def __contains__(self, name: str) -> bool:
        return bool(_NAME.fullmatch(name)) and os.path.isfile(self.path(name))  # noqa: PTH113 (never raises)

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"*{SUFFIX}") if path.stem in self)

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise S2SError(f"{name!r} cannot name a voice: use up to 48 letters, digits, '_' and '-'.")
        return self.folder / f"{name.lower()}{SUFFIX}"

    def load(self, name: str) -> Voice:
        path = self._existing(name)
        try:
            status = path.stat()
            return _read(path, (status.st_ino, status.st_mtime_ns, status.st_size))
        except (OSError, SafetensorError, ValueError, TypeError) as error:
            raise S2SError(f"Cannot read the saved voice {name!r}: {error}.") from error

    def save(self, name: str, voice: Voice) -> Path:
        """The write is atomic, so a failure leaves an existing voice of that name intact."""
        assert voice.vector is not None
        path, tensors = self.path(name), {"speaker_vector": voice.vector}
        if voice.frames is not None:
            tensors["frames"] = np.ascontiguousarray(voice.frames, np.int16)
        data = save(tensors, {"format": FORMAT, "version": str(VERSION), "transcript": voice.transcript})
        try:
            write_atomically(path, data)
        except OSError as error:
            raise S2SError(f"Cannot write {path}: {error.strerror}.") from error
        return path

    def remove(self, name: str) -> None:
        try:
            self._existing(name).unlink()
        except OSError as error:
            raise S2SError(f"Cannot remove {self.path(name)}: {error.strerror}.") from error

    def _existing(self, name: str) -> Path:
        if name not in self:
            raise S2SError(f"There is no saved voice {name!r}. Saved: {', '.join(self.names()) or 'none'}.")
        return self.path(name)


@lru_cache(256)
def _read(path: Path, identity: tuple[int, ...]) -> Voice:
    """`identity` changes with the file, so that a replaced voice is read again."""
    with safe_open(path, "np") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it is not a voice file")
        if metadata.get("version") != str(VERSION):
            raise ValueError(f"its format version is {metadata.get('version')}; upgrade s2s to use it")
        vector = file.get_tensor("speaker_vector").astype(np.float32)
        frames = file.get_tensor("frames").astype(np.int64) if "frames" in file.keys() else None  # noqa: SIM118
    if vector.ndim != 1 or not np.isfinite(vector).all():
        raise ValueError("its speaker vector is damaged")
    if frames is not None and (frames.shape[1:] != (FRAME_CODES,) or (frames // CODEBOOK_SIZE).any()):
        raise ValueError("its frames are damaged")
    return Voice(vector=vector, frames=frames, transcript=metadata.get("transcript", ""))
