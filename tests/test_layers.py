"""What import-linter cannot see: one layer reading the private attributes of another."""

import ast
from collections import defaultdict
from pathlib import Path

import pgm_jax

SOURCE = Path(pgm_jax.__path__[0]) / "_src"
PROTOCOLS = ("model/cpd.py", "model/cpds/family_cpd.py", "numerics/families/base.py")
"""The hooks of these base classes are for other layers to call. See docs/architecture.md."""


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def members(tree):
    for node in ast.walk(tree):
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            match member:
                case ast.FunctionDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
                    yield name
                case ast.Assign(targets=[ast.Name(id=name)]):
                    yield name


def test_no_layer_reads_the_private_attributes_of_another():
    trees = {path.relative_to(SOURCE): ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in filter(is_private, members(tree)):
            owners[name].add(path.parts[0])
    hooks = {name for path in PROTOCOLS for name in members(trees[Path(path)])}
    reaching = [
        f"{path}:{node.lineno}: {node.attr}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in owners.keys() - hooks
        if path.parts[0] not in owners[node.attr] and ast.unparse(node.value) not in ("self", "cls")
    ]
    assert not reaching, "\n".join(reaching)
