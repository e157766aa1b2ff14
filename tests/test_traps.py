import re
from pathlib import Path


def test_the_list_of_traps_names_tests_that_exist():
    here = Path(__file__).parent
    written = {
        name for file in here.rglob("*.py") for name in re.findall(r"def test_(\w+)", file.read_text())
    }
    rows = [line for line in (here / "traps.md").read_text().splitlines() if line.startswith("| ")]
    named = set(re.findall(r"`(\w+)`", "\n".join(rows)))
    assert len(named) > 80
    assert named - written == set()
