"""The direction of imports, what importing does, and the public surface."""

import ast
import dataclasses
import inspect
import re
import subprocess
import sys
import typing
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import ivope_jax as iv

PACKAGE = Path(iv.__file__).parent
LAYERS = "__main__ __init__ datasets simulate api analyses checks problems report data runtime core errors"


def imported_modules(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (f"{alias.name}.__init__" for alias in node.names)


def test_imports_point_down():
    order = LAYERS.split()
    upward = [
        (path.name, module)
        for path in PACKAGE.rglob("*.py")
        for module in imported_modules(path)
        if module.startswith("ivope_jax.")
        and order.index(module.split(".")[1])
        < order.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert not upward


def files_with(pattern):
    sources = {
        path.relative_to(PACKAGE).as_posix(): path.read_text(encoding="utf-8")
        for path in PACKAGE.rglob("*.py")
    }
    return {name for name, source in sources.items() if re.search(pattern, source)}


def test_each_choice_is_made_in_one_place():
    assert files_with(r"with jax\.enable_x64\(|compiler_options") == {"runtime/programs.py"}
    assert files_with(r"(jnp|lax)\.linalg\.(?!norm)|jax\.scipy\.linalg") == {"core/numerics/lapack.py"}
    assert files_with(r"jax\.jit\(") == {"runtime/programs.py", "core/numerics/records.py"}
    assert files_with(r"""[=!]= \(?["'](two_stage|jackknife|efficient)""") == set()
    assert files_with(r"import narwhals\b(?!\.stable)|from narwhals\b(?!\.stable)") == set()


def test_importing_is_light_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import ivope_jax
assert {name: jax.config.values[name] for name in before} == before
assert not jax._src.xla_bridge.backends_are_initialized()
heavy = {"optax", "matplotlib", "pandas", "polars", "pyarrow", "formulaic", "scipy.sparse", "tqdm"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=PACKAGE.parent)


def arguments(function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))


def members(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in sorted({*dir(cls), *fields, *getattr(cls, "__annotations__", ())}):
        member = getattr(cls, name, None)
        if (
            not name.startswith("_")
            and not hasattr(Exception, name)
            and not (issubclass(cls, str) and hasattr(str, name))
        ):
            yield f"{cls.__name__}.{name}" + (arguments(member) if inspect.isfunction(member) else "")


def returned_classes(cls):
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        returned = method.__annotations__.get("return")
        for part in (returned, *typing.get_args(returned)):
            if not name.startswith("_") and inspect.isclass(part) and part.__module__.startswith("ivope_jax"):
                yield part


def public_surface():
    lines = {"Influence.at" + arguments(iv.core.Influence.at)}
    opaque = (iv.core.Summary, iv.core.Model, iv.core.Influence)
    for module in (iv, iv.core, iv.simulate, iv.datasets):
        for name in module.__all__:
            item = getattr(module, name)
            is_function = callable(item) and not inspect.isclass(item)
            lines.add(f"{module.__name__}.{name}" + (arguments(item) if is_function else ""))
            if inspect.isclass(item) and item not in opaque:
                classes = {item, *returned_classes(item)}.difference(opaque)
                lines.update(line for cls in classes for line in members(cls))
    return sorted(lines)


def test_every_class_that_a_result_returns_is_exported():
    exported = {getattr(iv, name) for name in iv.__all__}
    returned = {cls for item in exported if inspect.isclass(item) for cls in returned_classes(item)}
    assert iv.Bootstrap in returned and returned <= exported | {iv.core.Summary}


def test_the_public_surface_is_the_pinned_one():
    """A line of the file may gain an optional argument. None may be removed or otherwise changed."""
    assert public_surface() == (Path(__file__).parent / "public_api.txt").read_text().splitlines()


def test_no_modules_import_each_other_in_a_circle():
    paths = {".".join(x.relative_to(PACKAGE.parent).with_suffix("").parts): x for x in PACKAGE.rglob("*.py")}
    graph = {
        name: {part for module in imported_modules(path) for part in (module, module.rpartition(".")[0])}
        & paths.keys()
        for name, path in paths.items()
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("ivope_jax.core.equations") < order.index("ivope_jax.api.fit")
