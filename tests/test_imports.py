import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_imports_form_a_circle():
    """Also one through a package's `__init__.py`, which import-linter does not look for."""
    graph = grimp.build_graph("s2s", "s2s_handlers", "s2s_pipelines", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a circle raises, and is named
    assert order.index("s2s") < order.index("s2s_pipelines.assistant")


def test_finding_pauses_imports_nothing_during_a_turn():
    program = """
import sys, numpy
from s2s_handlers.stt._pauses import loud_seconds, pieces
before = set(sys.modules)
[loud_seconds(piece) for piece in pieces(numpy.ones(200_000, "float32"))]
print(sorted(set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
