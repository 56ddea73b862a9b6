"""`pgm-jax info`: what a model is, and what it costs."""

import argparse
import collections
from typing import Any

import pgm_jax as pgm
from pgm_jax._src.cli.arguments import model_from
from pgm_jax._src.cli.output import print_json, print_table
from pgm_jax._src.cli.solvers import solver_from
from pgm_jax._src.messages import counted, in_bytes, shortened, with_plates
from pgm_jax._src.model.base import Model


def run(options: argparse.Namespace) -> None:
    """Print the sizes, the plan for all marginals and the variables."""
    model = model_from(options)
    parents = collections.defaultdict(list)
    for parent, child in getattr(model, "edges", ()):
        parents[child].append(parent)
    variables = [
        {"name": v.name}
        | ({"states": v.states} if isinstance(v, pgm.Discrete) else {"shape": v.shape})
        | ({"plates": v.plates} if v.plates else {})
        | ({"parents": parents[v.name]} if hasattr(model, "edges") else {})
        for v in model.variables
    ]
    links = "edges" if hasattr(model, "edges") else "factors"
    sizes = {links: len(getattr(model, links, ())), "parameters": model.num_parameters}
    kind, plan = type(model).__name__, _plan(model, solver_from(options))
    if options.json:
        print_json({"kind": kind, **sizes, "plan": plan, "variables": variables})
        return
    counts = ", ".join(
        counted(n, what[:-1]) for what, n in {"variables": len(variables), **sizes}.items()
    )
    print(f"{kind}: {counts}\nExact inference: {_described(plan)}\n")
    header = ("variable", "states", "parents" if hasattr(model, "edges") else "")
    print_table(header, list(map(_row, variables)))


def _plan(model: Model, solver: Any) -> dict[str, Any] | None:
    try:
        plan, fits = pgm.plan(model, None, solver), True
    except pgm.IntractableError as error:
        plan, fits = getattr(error, "plan", None), False
    except ValueError:  # There is no plan without evidence, as for a model with inputs.
        return None
    if plan is None:
        return None
    return {"width": plan.width, "operations": plan.cost, "bytes": plan.bytes, "tractable": fits}


def _described(plan: dict[str, Any] | None) -> str:
    if plan is None:
        return "depends on the evidence"
    cost = (
        f"width {plan['width']}, {plan['operations']:,} operations a row, {in_bytes(plan['bytes'])}"
    )
    return cost if plan["tractable"] else f"{cost}, which is over the memory budget"


def _row(variable: dict[str, Any]) -> tuple[str, str, str]:
    if "states" not in variable:
        values = f"real {list(variable['shape']) or ''}".strip()
    elif len(values := ", ".join(variable["states"])) > 50:
        values = f"{shortened(values, 39)} ({len(variable['states']):,} states)"
    name = with_plates(variable["name"], variable.get("plates", {}))
    return name, values, ", ".join(variable.get("parents", ()))
