"""The public surface, which every later release must keep working."""

import pathlib
import subprocess
import sys

import pytest

import pgm_jax as pgm
from docs import reference

HERE = pathlib.Path(__file__).resolve().parent


def surface():
    for module in reference.MODULES:
        for name, value in reference.public(module):
            yield name + reference.signature(value)
            yield from (f"{name}.{field}" for field in reference.fields(value))
            for own, member in reference.members(value):
                yield f"{name}.{own}{reference.signature(member)}"


def test_the_signatures_are_pinned():
    """Lines may be added, or gain optional parameters. No other change keeps programs working."""
    assert list(surface()) == (HERE / "public_signatures.txt").read_text().splitlines()


def test_the_reference_is_current():
    assert (HERE.parent / "docs" / "api.md").read_text(encoding="utf-8") == reference.page()


def test_importing_loads_nothing_slow_and_changes_no_setting():
    script = """
import sys, jax, equinox, optax
before, settings = set(sys.modules), dict(jax.config.values)
from pgm_jax import *
assert settings == dict(jax.config.values)
assert not jax.live_arrays()
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert set(loaded.stdout.split()) - sys.stdlib_module_names <= {"pgm_jax", "jax"}


def test_every_name_is_listed_before_it_is_loaded():
    script = "import sys, pgm_jax; print(*dir(pgm_jax)); assert 'jax' not in sys.modules"
    assert set(pgm.__all__) <= set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
    with pytest.raises(AttributeError, match="module 'pgm_jax' has no attribute 'inferr'"):
        pgm.inferr  # noqa: B018


def test_the_first_use_may_be_under_jit():
    """Modules are imported when first used, so none may keep anything of the trace around it."""
    code = """
import jax, pgm_jax as pgm

def total(logs):
    for name in pgm.__all__:
        getattr(pgm, name)
    return pgm.log_partition(pgm.MarkovNetwork([pgm.Factor([pgm.Discrete("a", 2)], logs)]))

with jax.checking_leaks():
    print(jax.jit(total)(jax.numpy.zeros(2)))
from pgm_jax._src.numerics.arrays import is_eager
assert is_eager()
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.startswith("0.6931")
