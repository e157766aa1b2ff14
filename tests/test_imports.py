from graphlib import TopologicalSorter

import grimp


def test_no_imports_form_a_circle():
    """Also one through a package's `__init__.py`, which import-linter does not look for."""
    graph = grimp.build_graph("s2s", "s2s_handlers", "s2s_pipelines", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a circle raises, and is named
    assert order.index("s2s") < order.index("s2s_pipelines.assistant")
