"""Finds model files: in a folder, in the cache, or on the Hugging Face hub, in that order."""

import hashlib
import json
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import quote

from s2s import S2SError

log = logging.getLogger(__name__)

CHECKPOINT = ("*.json", "*.jinja", "model*.safetensors")  # a transformers model, less its other formats
# The revision that a bare name stands for, so that a change on the hub does not reach new installs.
PINNED = {
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "openai/whisper-large-v3-turbo": "41f01f3fe87f28c78e2fbf8b568835947dd65ed9",
    "nvidia/parakeet-tdt-0.6b-v3": "541d1f99c6b0c3cd0b11a95167540bb8edefd82b",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "Xenova/all-MiniLM-L6-v2": "751bff37182d3f1213fa05d7196b954e230abad9",
}
_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
_DOWNLOADS_OFF = "downloads are off (--local-files-only or HF_HUB_OFFLINE)"
_SIZES = "s2s-sizes.json"  # in each conversion: the size of each of its files
_ABANDONED_AFTER = 24 * 3600  # seconds
_asking_again = ContextVar("asking_again", default=False)


def configure(cache_dir: Path | None, local_files_only: bool) -> None:
    """Apply the config's `models` section to the hub library, so that a plugin that uses it obeys too."""
    from huggingface_hub import constants

    if cache_dir:
        constants.HF_HUB_CACHE = str(cache_dir)
    if local_files_only:
        constants.HF_HUB_OFFLINE = True


def cache_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).expanduser()


def fetch(name_or_folder: str | Path, patterns: Sequence[str], *, optional: bool = False) -> Path:
    """The folder with a model's files. Only those that match `patterns` are downloaded.

    A name may end in `@revision`. If the hub refuses an `optional` model, it is not asked at every start,
    but only within `asking_again`.
    """
    name = str(name_or_folder)
    if (folder := Path(name).expanduser()).is_dir():
        return _with_whole_weights(folder, patterns)
    if not (parts := _HUB_NAME.fullmatch(name)):
        raise S2SError(f"The model {name!r} is neither a folder nor a hub name such as 'owner/model'.")
    repository = parts["repository"]
    revision = parts["revision"] or PINNED.get(repository)

    from huggingface_hub import is_offline_mode, snapshot_download

    def snapshot(*, cached: bool) -> Path:
        options: dict[str, Any] = {"allow_patterns": list(patterns), "local_files_only": cached}
        return Path(snapshot_download(repository, revision=revision, cache_dir=cache_folder(), **options))

    offline = is_offline_mode()
    with suppress(OSError, ValueError):
        folder = snapshot(cached=True)
        # Only the hub's listing tells a whole snapshot from an interrupted one.
        truncated = _truncated_files(repository, folder, patterns)
        if truncated == []:
            return folder
        if truncated is None and offline:
            return _with_whole_weights(folder, patterns)
        for file in truncated or ():
            _discard(file, offline)
    if offline:
        wanted = f"{repository}@{revision}" if revision else repository
        raise S2SError(
            f"The model {wanted} is not in {cache_folder()}, and {_DOWNLOADS_OFF}. "
            "Run once with them on, or name a folder."
        )
    refused = cache_folder() / "s2s" / "refused" / quote(name, safe="")
    if optional and refused.exists() and not _asking_again.get():
        raise S2SError(f"The hub refused {name} before. `s2s doctor` asks it again.")
    log.info("Downloading %s", name)
    with _download_errors_explained(name, refused if optional else None):
        folder = snapshot(cached=False)
        # The library keeps any file that is there, even one that an interrupted copy left short.
        if truncated := _truncated_files(repository, folder, patterns):
            for file in truncated:
                _discard(file, offline)
            folder = snapshot(cached=False)
    with suppress(OSError):
        refused.unlink()
    return folder if truncated is not None else _with_whole_weights(folder, patterns)


@contextmanager
def asking_again() -> Iterator[None]:
    """A refusal stays on record until the model arrives, so that other starts keep off the network."""
    token = _asking_again.set(True)
    try:
        yield
    finally:
        _asking_again.reset(token)


@contextmanager
def _download_errors_explained(name: str, refused: Path | None) -> Iterator[None]:
    """`refused` is created if the hub says no. A network that is down is not a refusal."""
    from huggingface_hub import errors

    try:
        yield
    except S2SError:
        raise
    except Exception as error:  # the library's HTTP client and file transfer each have their own kinds
        cause = error.__cause__ or error
        if refused and getattr(getattr(cause, "response", None), "status_code", None) in (401, 403, 404):
            with suppress(OSError):
                refused.parent.mkdir(parents=True, exist_ok=True)
                refused.touch()
        if isinstance(error, errors.GatedRepoError):
            message = f"The model {name} is gated: accept its terms on the hub and set HF_TOKEN."
        elif isinstance(error, errors.RepositoryNotFoundError):
            message = f"There is no folder or hub model {name!r}. A private one needs HF_TOKEN."
        elif isinstance(error, errors.RevisionNotFoundError):
            message = f"The hub has no such revision of {name}. After the @, name a commit, tag or branch."
        else:
            message = f"Could not download {name}: {' '.join(str(cause).split())}"
        raise S2SError(message) from error


def _truncated_files(repository: str, snapshot: Path, patterns: Sequence[str]) -> list[Path] | None:
    """Those that are shorter than the hub listed them. None if the cache lacks the listing."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        listing = get_cached_repo_tree(repository, revision=snapshot.name, cache_dir=cache_folder())
    except errors.CachedRepoTreeNotFoundError:
        return None
    sizes = {snapshot / file.path: file.size for file in listing if _matches(file.path, patterns)}
    return [file for file, size in sizes.items() if file.stat().st_size < size]


def _discard(file: Path, offline: bool) -> None:
    if offline:
        raise S2SError(
            f"The model file {file} is truncated, and {_DOWNLOADS_OFF}. "
            "Run once with them on, or copy the file again."
        )
    log.warning("The model file %s is truncated, so it is downloaded again", file)
    try:
        file.resolve().unlink()
        file.unlink(missing_ok=True)  # the link to it
    except OSError as error:
        raise S2SError(f"The model file {file} is truncated, and cannot be replaced: {error}") from error


def _with_whole_weights(folder: Path, patterns: Sequence[str]) -> Path:
    """The libraries that load weights do not say which file they could not read."""
    from safetensors import SafetensorError, safe_open

    for file in (*folder.glob("*.safetensors"), *folder.glob("*/*.safetensors")):
        if _matches(str(file.relative_to(folder)), patterns):
            try:
                safe_open(file, "numpy")
            except (OSError, SafetensorError) as error:
                raise S2SError(f"Cannot read the weights in {file}: {error}") from error
    return folder


def _matches(path: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(path, pattern) for pattern in patterns)


def read_json(path: Path, *, optional: bool = False) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        if optional and isinstance(error, FileNotFoundError):
            return {}
        raise S2SError(f"Cannot read the model file {path}: {getattr(error, 'strerror', error)}") from error


def fingerprint(files: Iterable[Path]) -> str:
    """It changes when one of the files does."""
    # A cached file's name is its content's hash, so moving or copying the cache changes nothing.
    identities = [
        (file.name, file.stat().st_size, file.parent.name == "blobs" or (str(file), file.stat().st_mtime_ns))
        for file in (source.resolve() for source in sorted(files))
    ]
    return hashlib.sha256(repr(identities).encode()).hexdigest()[:16]


def converted(sources: Sequence[Path], form: str, convert: Callable[[Path], None]) -> Path:
    """The cached folder that `convert` fills: made anew if `sources` or `form` change, or it is damaged."""
    target = cache_folder() / "s2s" / f"{form}-{fingerprint(sources)}"
    if not (damaged := _damaged_file(target)):
        return target
    if damaged.exists():
        log.warning("The model file %s is damaged, so it is converted again", damaged)
    else:
        log.info("Converting the model to %s; this happens once", form)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for leftover in target.parent.glob("unfinished-*"):  # from a process that was killed
            with suppress(FileNotFoundError):
                if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.parent) as scratch:
            (draft := Path(scratch, "model")).mkdir()
            convert(draft)
            files = list(filter(Path.is_file, draft.rglob("*")))
            sizes = {str(file.relative_to(draft)): file.stat().st_size for file in files}
            (draft / _SIZES).write_text(json.dumps({"version": 1, "sizes": sizes}))
            for file in (*files, draft / _SIZES):
                with file.open("r+b") as written:  # or a power cut could keep the name and lose the data
                    os.fsync(written.fileno())
            if target.exists() and _damaged_file(target):
                target.rename(Path(scratch, "damaged"))
            draft.rename(target)
    except OSError as error:
        if damaged := _damaged_file(target):  # else another process finished first
            problem = f"The model file {damaged} is damaged. " if damaged.exists() else ""
            raise S2SError(f"{problem}Could not convert the model into {target.parent}: {error}") from error
    return target


def _damaged_file(conversion: Path) -> Path | None:
    """The first file that is missing, or not of the size that it was written with."""
    file = conversion / _SIZES
    with suppress(OSError, ValueError, KeyError):
        for name, size in json.loads(file.read_bytes())["sizes"].items():
            if (file := conversion / name).stat().st_size != size:
                return file
        return None
    return file
