"""Tables, and building and changing Bayesian and Markov networks."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgm_jax as pgm
from pgm_jax import BayesianNetwork, Discrete, Factor, MarkovNetwork, Table

T, W, M = Discrete("t", ["hot", "cold"]), Discrete("w", 4), Discrete("m", 3)
U = Discrete("u", 2)
ROWS = [[0.9, 0.1], [0.0, 1.0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"probs": [[0.5, 0.5], [1.0, 0.5]]}, r"\(t=cold\) of 'u' sums to 1.5"),
        ({"probs": [[1.2, -0.2], [0.5, 0.5]]}, r"\(t=hot\) of 'u' .* negative"),
        ({"probs": [[0.5, 0.5], [np.nan, 1]]}, r"\(t=cold\) of 'u' .* NaN"),
        ({"probs": [0.5, 0.5]}, r"'u' needs shape \(2, 2\)"),
        ({"probs": [[0.5, 0.5], [1.0]]}, "'u' is not an array of numbers"),
        ({"logits": [[0, 0], [-np.inf, -np.inf]]}, r"\(t=cold\) of 'u' .* all -inf"),
        ({"probs": ROWS, "logits": ROWS}, "not both"),
    ],
)
def test_a_bad_table_names_its_variable(arguments, message):
    with pytest.raises(ValueError, match=message):
        Table(U, [T], **arguments)


def test_rows_are_renormalised_quietly_or_with_a_warning(recwarn):
    assert_allclose(Table(U, probs=[0.5, 0.5009]).probs, np.array([0.5, 0.5009]) / 1.0009, 1e-6)
    assert not recwarn
    with pytest.warns(UserWarning, match="'u' sums to 1.02") as caught:
        assert_allclose(Table(U, probs=[0.51, 0.51]).probs, [0.5, 0.5], 1e-6)
    assert caught[0].filename == __file__


def test_a_table_keeps_zeros_and_tiny_probabilities():
    assert_allclose(Table(U).probs, [0.5, 0.5])
    assert_allclose(Table(U, logits=[7, 7 + np.log(3)]).probs, [0.25, 0.75], 1e-6)
    assert_allclose(Table(U, probs=[1e-60, 1]).log_probs, [np.log(1e-60), 0], 1e-6)
    assert Table(U, probs=[0, 1]).log_probs.tolist() == [-np.inf, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: BayesianNetwork([Table(T, [U]), Table(U, [T])]), "cycle, but has 't' -> 'u'"),
        (lambda: BayesianNetwork([Table(T, [T])]), "'t' more than once"),
        (lambda: BayesianNetwork([Table(T, [U])]), "'u' is a parent but has no distribution"),
        (lambda: BayesianNetwork([Table(T), Table(T)]), "'t' has more than one distribution"),
        (lambda: BayesianNetwork([Table(T)], inputs=[T]), "'t' .* also an input"),
        (
            lambda: BayesianNetwork([Table(T), Table(U, [Discrete("t", 2)])]),
            "'t' is defined in two",
        ),
        (lambda: BayesianNetwork([]), "at least one"),
        (lambda: BayesianNetwork([Factor([T], [0, 0])]), "distributions such as Table"),
        (lambda: BayesianNetwork([Table(T, tie="p"), Table(M, tie="p")]), "differ in shape"),
        (lambda: BayesianNetwork([Table(T, tie="p"), Table(U, probs=ROWS[0], tie="p")]), "differ"),
        (lambda: MarkovNetwork([]), "at least one"),
        (lambda: MarkovNetwork([Table(T)]), "made of Factor"),
        (lambda: MarkovNetwork([Factor([T], np.zeros((5, 2)))]), "vmap over models"),
        (lambda: MarkovNetwork([Factor([T], [0, 0], name="f")] * 2), "called 'f'"),
        (lambda: MarkovNetwork([Factor([T], [0, 0])] * 2)["t"], "2 factors are over exactly"),
        (lambda: pgm.examples.asia()["Lung"], "Did you mean 'lung'"),
        (lambda: pgm.examples.asia().replace(Table(T)), "no variable 't'"),
        (
            lambda: pgm.examples.asia().replace(Table(Discrete("lung", 3))),
            "'lung' is defined in two",
        ),
        (lambda: pgm.examples.asia().do({"lung": "Yes"}), "no state 'Yes'"),
        (lambda: pgm.examples.asia().do({"lung": None}), "one state for 'lung'"),
        (lambda: BayesianNetwork([Table(T, [U])], inputs=[U]).do({"u": 0}), "'u' is an input"),
    ],
)
def test_networks_are_checked_when_built(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_free_parameters_are_counted():
    assert BayesianNetwork([Table(T), Table(W), Table(M, [T, W])]).num_parameters == 20
    assert BayesianNetwork([Table(T), Table(W, [T]), Table(M, [T, W])]).num_parameters == 23
    assert MarkovNetwork([Factor([T, W, M], np.zeros((2, 4, 3)))]).num_parameters == 23
    assert BayesianNetwork([Table(T, tie="coin"), Table(U, tie="coin")]).num_parameters == 1


def test_a_large_network_has_one_finite_leaf_and_cannot_be_changed():
    chain = [Discrete(f"x{i}", 2) for i in range(2000)]
    steps = (Table(b, [a], probs=ROWS) for a, b in itertools.pairwise(chain))
    directed = BayesianNetwork([Table(chain[0]), *steps])
    for model in (directed, MarkovNetwork(Factor([v], [0, -np.inf]) for v in chain)):
        (leaf,) = jax.tree.leaves(model)
        assert leaf.dtype == np.float32 and np.isfinite(leaf).all()
        assert model.variables == tuple(chain)
        with pytest.raises(dataclasses.FrozenInstanceError):
            model.log_tables = leaf


def test_replace_changes_one_distribution_and_its_ties():
    model = BayesianNetwork(
        [Table(U, [T], tie="p"), Table(T), Table(Discrete("v", 2), [U], tie="p")]
    )
    changed = model.replace(Table(U, [T], probs=ROWS, tie="p"))
    assert changed.variables == model.variables
    assert_allclose(changed["v"].probs, ROWS, 1e-6)
    assert_allclose(model["v"].probs, np.full((2, 2), 0.5))
    assert model.replace(Table(U)).edges == (("u", "v"),)
    with pytest.raises(ValueError, match="cycle"):
        model.replace(Table(T, [U]))


def test_a_factor_is_found_and_replaced_by_name_position_or_variables():
    model = MarkovNetwork([Factor([T, U], ROWS, name="pair"), Factor([U], [1, 2])], variables=[M])
    assert model.variables == (M, T, U)
    for key in ("pair", 0, ("u", "t"), -2, np.int64(0)):
        assert_allclose(model[key].log_values, ROWS)
    changed = model.replace(Factor([U], [3, -np.inf]))
    assert [factor.name for factor in changed.factors] == ["pair", None]
    assert changed["u"].log_values.tolist() == [3, -np.inf]


def test_an_intervention_cuts_the_parents_off():
    forced = pgm.examples.asia().do({"lung": "yes"})
    assert ("smoke", "lung") not in forced.edges
    posterior = pgm.infer(forced, {"dysp": ["yes", None]})
    assert float(posterior.probs("bronc")[0, 0]) == pytest.approx(0.512658, abs=1e-5)
    assert float(posterior.probs("smoke")[1, 0]) == pytest.approx(0.5, abs=1e-6)


def test_a_markov_network_has_each_table_as_a_factor():
    model = BayesianNetwork([Table(U, [T], probs=ROWS), Table(T, logits=[5.0, 5.0])])
    markov = model.to_markov_network()
    assert markov.variables == (U, T) and markov["u"].variables == (T, U)
    assert_allclose(np.exp(markov["u"].log_values), ROWS, 1e-6)
    assert_allclose(np.exp(markov["t"].log_values), [0.5, 0.5], 1e-6)
    with pytest.raises(ValueError, match="a Table for each variable, as for 'x'"):
        BayesianNetwork([pgm.LinearGaussian(pgm.Real("x"))]).to_markov_network()
