import ast
import graphlib

from helpers import ROOT

PACKAGE = ROOT / "rl_exporter"


def module_at(path):
    file = path.with_suffix(".py")
    return file if file.exists() else path / "__init__.py"


def imported_by(path, statements):
    for node in statements:
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                yield next(filter(lambda p: p.exists(), map(module_at, (base / alias.name, base))))


def at_run_time(node):
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from at_run_time(child)


def test_modules_import_one_way_even_inside_functions():
    needs = {
        path: set(imported_by(path, at_run_time(ast.parse(path.read_text()))))
        for path in PACKAGE.rglob("*.py")
    }
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index(PACKAGE / "cluster/ray_node.py") < order.index(PACKAGE / "run.py")


def test_the_package_s_parts_load_one_way():
    def part(path):
        return path.relative_to(PACKAGE).with_suffix("").parts[0]

    needs = {}
    for path in PACKAGE.rglob("*.py"):
        imported = imported_by(path, ast.parse(path.read_text()).body)
        needs.setdefault(part(path), set()).update({*map(part, imported)} - {part(path)})
    order = list(graphlib.TopologicalSorter(needs).static_order())
    assert order.index("spool") < order.index("recorder") < order.index("run") < order.index("cli")
