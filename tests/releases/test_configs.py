"""Each release's example configs, and those of its manual, are kept as they were. All must still open."""

import re
from pathlib import Path

import pytest
import yaml

from s2s_pipelines.config import ConfigError, as_yaml, load_config

KEPT = Path(__file__).parent


def holds(resolved, written, folder):
    """Whether all that was written is in the resolved config, where a short form may have become long."""
    if isinstance(written, dict):
        return all(holds(resolved[key], value, folder) for key, value in written.items() if key != "payloads")
    if isinstance(resolved, list):
        items = written if isinstance(written, list) else [written]
        return all(holds(*pair, folder) for pair in zip(resolved, items, strict=True))
    resolved = resolved["type"] if isinstance(resolved, dict) else resolved
    return resolved in (written, str(folder / str(written)))


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("*/configs/*.yaml")), ids=lambda path: str(path.relative_to(KEPT))
)
def test_a_released_config_opens_whole(path, monkeypatch):
    text = path.read_text()
    for name in re.findall(r"\$\{(\w+)}", text):
        monkeypatch.setenv(name, "from-the-environment")
    written = yaml.safe_load(re.sub(r"\$\{\w+}", "from-the-environment", text))
    assert holds(yaml.safe_load(as_yaml(load_config(path), secrets=True)), written, path.parent)


@pytest.mark.parametrize("stage", ["stt", "llm", "tts", "llm.fallback"])
@pytest.mark.parametrize("more", [[], ["api_key= "], ["base_url=https://api.openai.com/v1"]])
def test_openai_with_no_key_is_refused_with_the_way_out(stage, more):
    overrides = [f"{stage}.{setting}" for setting in ("type=openai", "model=m", *more)]
    with pytest.raises(ConfigError, match=rf"{stage}\.base_url: set it to your own server.* add api_key"):
        load_config("cpu", overrides)
