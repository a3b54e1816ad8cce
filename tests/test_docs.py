"""Every Python block in the README and the manual runs, a page at a time. No check or call is left out."""

import ast
import re
from pathlib import Path

import jax
import matplotlib
import pytest

from ivope_jax.checks.contract import CHECKS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (
        blocks := re.findall(
            r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
        )
    )
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    with jax.numpy_rank_promotion("allow"):
        for block in PAGES[page]:
            exec(compile(block, page, "exec"), namespace)
    assert not jax.config.jax_enable_x64
    assert not re.search(r"\[\s*nan\s*\]", capsys.readouterr().out)


def test_each_check_has_a_row_that_says_when_it_runs():
    page = (ROOT / "docs" / "warnings.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \|", page, re.MULTILINE)
    assert sorted(rows) == sorted((name, check.occasion) for name, check in CHECKS.items())


def test_each_public_function_and_method_is_called_in_an_example():
    """Functions go by their whole path. Methods go by name alone, since the examples are not run."""
    called = {
        ast.unparse(node.func)
        for blocks in PAGES.values()
        for node in ast.walk(ast.parse("\n".join(blocks)))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    }
    functions = {
        re.sub(r"^core\.", "iv.core.", name) for name in called if re.fullmatch(r"(iv|core)[\w.]+", name)
    }
    methods = {
        name.rpartition(".")[2] for name in called if not re.fullmatch(r"(iv|core|jax|jnp|np|pd)[\w.]+", name)
    }
    pinned = (ROOT / "tests" / "public_api.txt").read_text(encoding="utf-8")
    public = re.findall(r"^(\w+)\.([\w.]+)\(", pinned, re.MULTILINE)
    assert public
    assert not [
        f"{owner}.{name}"
        for owner, name in public
        if not (f"iv.{name}" in functions if owner == "ivope_jax" else name in methods)
    ]
