from contextlib import ExitStack

import pytest

from s2s_pipelines import Assistant
from tests.pipelines.tools.rig import stages


@pytest.fixture
def make():
    with ExitStack() as stack:
        yield lambda config="cpu", **sections: stack.enter_context(Assistant(config, **stages(**sections)))
