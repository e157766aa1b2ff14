"""Where s2s keeps what users would miss, and how to write it safely."""

import os
import uuid
from functools import partial
from pathlib import Path


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / "s2s"


def write_atomically(path: Path, data: bytes, *, private: bool = False) -> None:
    """A failure or a power cut leaves the old file whole. Only its owner can read a `private` file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
