import tomllib
from pathlib import Path

from typer.testing import CliRunner

from s2s_pipelines.cli.app import app


def test_the_command_prints_the_projects_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.stdout) == (0, f"s2s {project['version']}\n")
