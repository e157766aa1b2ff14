"""The manual's links lead somewhere, its configs and commands are valid, and its programs run.

A block whose first line is a comment with a file name is a file that the reader saves. Outside the guides,
a Python block must run by itself, or at the end of the file that the line before it says to add it to.
"""

import re
import runpy
import shlex
import shutil
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import typer
from fastapi.testclient import TestClient

from s2s import Handler
from s2s.transports.local.files import write_audio
from s2s_pipelines import Assistant
from s2s_pipelines.bench.stages import FixedLLM
from s2s_pipelines.cli.app import app
from s2s_pipelines.config import load_config, presets
from tests.fakes import tone
from tests.pipelines.server.conftest import BRIEF, running
from tests.pipelines.tools.rig import Obedient, ask, stages

ROOT = Path(__file__).resolve().parents[1]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "tests/README.md"])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
KEY = "a-key-that-is-long-enough"
PRINTS = {
    "hello.py": ["Sorry, no.", "Sorry, no."],
    "follow.py": ["User: Good morning.", "Assistant: Sorry, no."],
    "own_audio.py": ["Played: Hello there."],
    "check.py": ["All pass."],
}


def blocks(page, language):
    return [text for found, text in BLOCK.findall(page.read_text()) if found == language]


def file_name(block):
    found = re.match(r"(?:#|<!--) (\w+\.\w+)(?: -->)?\n", block)
    return found and found[1]


def files(page):
    return {name: text for _, text in BLOCK.findall(page.read_text()) if (name := file_name(text))}


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def label(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The reader's working folder, with every file that the guides ask them to save."""
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    for page in GUIDES:
        for name, text in files(page).items():
            with (tmp_path / name).open("x") as file:
                file.write(text)
    for page in PAGES:
        for name in re.findall(r"\$\{(\w+)}", page.read_text()):
            monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def run(clone, monkeypatch, capsys):
    """run(name) gives a program's printed lines, on fake stages. A recording stands in for the caller."""
    write_audio(clone / "caller.wav", tone(0.2))
    talk, assistants = Assistant.talk, []

    def take_one_call(assistant):
        talk(assistant, clone / "caller.wav")

    def preset(*_):
        return stages("Good morning.", llm=FixedLLM("Sorry, no.", 0, 0))

    def run_program(name):
        program = runpy.run_path(name, run_name="__main__")
        assistants.extend(value for value in program.values() if isinstance(value, Assistant))
        return capsys.readouterr().out.splitlines(), program

    monkeypatch.setattr(presets, "preset", preset)
    monkeypatch.setattr(Assistant, "talk", take_one_call)
    monkeypatch.setattr(Assistant, "serve", take_one_call)
    yield run_program
    for assistant in assistants:
        assistant.close()


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {path for path, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=label)
def test_every_config_loads(clone, page):
    for text in blocks(page, "yaml"):
        (clone / "example.yaml").write_text(text)
        load_config("example.yaml")


@pytest.mark.parametrize("page", GUIDES, ids=label)
def test_every_command_has_valid_options_and_config(clone, page):
    text = "".join(blocks(page, "sh")) + "\n".join(re.findall(r"`([^`\n]+)`", prose(page)))
    for line in re.findall(r"^scripts/run (.+)", text, re.MULTILINE):
        command, arguments = typer.main.get_command(app), shlex.split(line, comments=True) or ["serve"]
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        options = command.make_context("s2s", arguments).params
        load_config(options["config"], options["overrides"] or ())


def test_no_program_is_left_out_of_these_tests():
    programs = {file_name(text) for page in GUIDES for text in blocks(page, "python")}
    assert programs == {
        *PRINTS,
        "switch.py",
        "parrot.py",
        "polite.py",
        "stopwatch.py",
        "lights.py",
        "ask.py",
        "backend.py",
        "shop.py",
        "web_app.py",
        "test_shop.py",
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in GUIDES and blocks(page, "python")], ids=label
)
def test_the_python_on_every_other_page_runs(clone, run, page):
    for text in blocks(page, "python"):
        if found := re.search(
            r"^Add .* to `(\S+\.py)`.*\n\n```python\n" + re.escape(text), page.read_text(), re.M
        ):
            text = (ROOT / found[1]).read_text() + text
        (clone / "example.py").write_text(text)
        run("example.py")


@pytest.mark.parametrize("name", PRINTS)
def test_a_program_prints_what_it_should(run, name):
    assert run(name)[0] == PRINTS[name]


def test_the_readmes_program_runs_its_tool(run, capsys):
    _, program = run("switch.py")
    assert ask(program["assistant"], "Turn on the kitchen light.") == "The kitchen light is on."
    assert capsys.readouterr().out == "kitchen: on\n"


def test_the_two_handlers_work_together(run):
    with Assistant("polite.yaml") as assistant:
        assert ask(assistant, "Good morning.") == "I heard you say A very good morning."


def test_the_entry_point_names_a_handler_in_a_group_that_is_read(clone):
    (text,) = blocks(ROOT / "docs/guides/your-own-handler.md", "toml")
    name = tomllib.loads(text)["project"]["entry-points"]["s2s.llm"]["parrot"]
    assert issubclass(EntryPoint("parrot", name, "s2s.llm").load(), Handler)


def test_the_tool_runs_and_explains_its_refusal(run):
    with Assistant("tools.yaml", llm=Obedient) as assistant:
        assert (
            ask(assistant, 'set_light {"room": "kitchen", "percent": 20}') == "The kitchen light is at 20%."
        )
        assert "The hall has no dimmer." in ask(assistant, 'set_light {"room": "hall", "percent": 20}')


def test_the_web_app_lets_in_only_its_users(run):
    program = run("web_app.py")[1]
    program["SESSIONS"]["t0ken"] = "ada"
    with TestClient(program["app"]) as client:
        assert client.get("/voice/page-setup").status_code == 401
        assert client.get("/voice/page-setup", headers={"Cookie": "session=t0ken"}).status_code == 200


def test_the_shop_passes_its_own_tests(run):
    tests = [test for name, test in run("test_shop.py")[1].items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()


def test_the_backend_and_the_sdk_client_reach_a_server(clone, run, monkeypatch):
    monkeypatch.setenv("S2S_API_KEY", KEY)
    with running(*BRIEF, key=KEY) as server:
        for file in (clone / "ask.py", clone / "backend.py"):
            file.write_text(file.read_text().replace(":8765", f":{server.port}"))
        assert run("ask.py")[0] == ["It is mild today. Tomorrow will be colder."]
        secret = TestClient(run("backend.py")[1]["app"]).post("/secret").json()
        assert secret != KEY
        with server.dial(additional_headers={"Authorization": f"Bearer {secret}"}) as client:
            assert client.first["type"] == "session.created"
