import ast
import graphlib

from helpers import ROOT


def test_imports_run_one_way():
    """Those that a module makes as it loads, between the package's top-level parts."""
    package, needs = ROOT / "rl_exporter", {}
    for path in package.rglob("*.py"):
        parts = path.relative_to(package).with_suffix("").parts
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                imported = [node.module] if node.module else [alias.name for alias in node.names]
                needs.setdefault(parts[0], set()).update(name.split(".")[0] for name in imported)
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("spool") < order.index("recorder") < order.index("run") < order.index("cli")
