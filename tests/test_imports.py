import ast
import sys

from tests.support import ROOT, run

PACKAGE = ROOT / "mpengine"
# Each may import only those after it. docs/architecture.md shows the same order.
LAYERS = [
    "cli", "server", "inspection", "engine", "preparation", "training", "runtime", "lyrics",
    "decoding", "text", "checkpoint", "model", "mpu", "options", "kernels", "errors",
]  # fmt: skip


def imported_layers(path):
    """Also by imports inside functions, and by those only for the type checker."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, _, rest in (name.partition(".") for name in names):
            if package == "mpengine" and rest != "__version__":
                yield rest.partition(".")[0]


def test_imports_run_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer not in ("__init__", "__main__"):
            below = LAYERS[LAYERS.index(layer) :]
            upward += [f"{path}: {other}" for other in imported_layers(path) if other not in below]
    assert not upward


def test_the_command_line_reads_its_flags_before_the_slow_imports():
    program = "import sys, mpengine.cli.main, mpengine.cli.generate; print(*sys.modules)"
    modules = set(run([sys.executable, "-c", program]).stdout.split())
    assert "mpengine.engine" in modules
    assert not modules & {"torch", "numba", "pypinyin", "jinja2", "fastapi"}
