"""Models as other tools really write or hold them, where that departs from the format."""

import itertools

import numpy as np
import pyagrum as gum
import pytest

import pgm_jax as pgm

SIZES = {"c": 2, "a": 3, "b": 2, "d": 2}


@pytest.fixture
def load(tmp_path):
    def load(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return pgm.load(tmp_path / name)

    return load


def test_a_row_of_counts_that_are_all_zero_is_uniform(load):
    text = """net {} node a { states = ("x" "y"); } node b { states = ("u" "v"); }
        potential (a) { data = (10 0); } potential (b | a) { data = ((3 7) (0 0)); }"""
    np.testing.assert_allclose(load("m.net", text)["b"].probs, [[0.3, 0.7], [0.5, 0.5]], 1e-6)


def test_nodes_named_after_calls(load):
    text = """net {} node Late(train1) { states = ("x" "y"); } node Met(a,b){ states = ("u" "v"); }
        potential (Late(train1)) { data = (0.3 0.7); }
        potential (Met(a,b)|Late(train1)) { data = ((1 0) (0 1)); }"""
    model = load("m.net", text)
    assert list(model.edges) == [("Late(train1)", "Met(a,b)")]
    np.testing.assert_allclose(model["Late(train1)"].probs, [0.3, 0.7], 1e-6)


@pytest.mark.parametrize("name", ["m.bifxml", "m.bif"])
@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ('    <?xml version="1.0" ?>\n', "utf-8"),
        ('\n\n<?xml version="1.0" encoding="windows-1252"?>', "cp1252"),
        ('<!-- A remark -->\n<?xml version="1.0"?>', "utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-8"?>', "utf-16"),
    ],
)
def test_xml_declarations(load, name, start, encoding):
    text = """<BIF VERSION="0.3"><NETWORK><VARIABLE><NAME>é</NAME><OUTCOME>x</OUTCOME>
        <OUTCOME>y</OUTCOME></VARIABLE><DEFINITION><FOR>é</FOR><TABLE>0.3 0.7</TABLE></DEFINITION>
        </NETWORK></BIF>"""
    np.testing.assert_allclose(
        load(name, (start + text).encode(encoding))["é"].probs, [0.3, 0.7], 1e-6
    )


@pytest.mark.parametrize("entries", ["0.1 0.9 0.6 0.4", "0.1 0.6 0.9 0.4"])
def test_uai_scopes_that_start_with_the_child(load, entries):
    model = load("m.uai", f"BAYES 2 2 2 2 1 0 2 1 0 2 0.2 0.8 4 {entries}")
    np.testing.assert_allclose(model["1"].probs, [[0.1, 0.9], [0.6, 0.4]], 1e-6)


def test_uai_scopes_that_leave_the_order_of_the_parents_open(load):
    text = "BAYES 3 2 2 2 3 1 0 1 1 3 2 0 1 2 .2 .8 2 .5 .5 8 .1 .9 .2 .8 .3 .7 .4 .6"
    with pytest.raises(pgm.FormatError, match=r"starts with its child.*MARKOV"):
        load("m.uai", text)


def assert_same_entries(tensor, names, values):
    """`values` has an axis for each of `names`."""
    for states in itertools.product(*map(range, values.shape)):
        at = gum.Instantiation(tensor)
        at.fromdict(dict(zip(names, states, strict=True)))
        assert values[states] == pytest.approx(tensor.get(at), rel=1e-4, abs=1e-7)


def declared(network):
    gum.initRandom(1)
    for name, size in SIZES.items():
        network.add(gum.LabelizedVariable(name, name, size))
    return network


@pytest.mark.filterwarnings("ignore:.*aGrUM")
@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
def test_bayes_files_from_pyagrum(tmp_path, load, line_end):
    theirs = declared(gum.BayesNet())
    theirs.addArcs([("b", "c"), ("d", "c"), ("a", "c"), ("b", "a")])
    theirs.generateCPTs()
    gum.saveBN(theirs, str(tmp_path / "m.uai"))
    text = (tmp_path / "m.uai").read_text()
    with pytest.raises(pgm.FormatError, match="laid out as aGrUM"):
        load("m.uai", text.replace("\n  ", "\n"))
    for cpd in load("m.uai", text.replace("\n", line_end)).cpds:
        names = [list(SIZES)[int(v.name)] for v in (*cpd.parents, cpd.child)]
        assert_same_entries(theirs.cpt(names[-1]), names, np.asarray(cpd.probs))


def test_markov_files_from_pyagrum(tmp_path, load):
    theirs = declared(gum.MarkovRandomField())
    for names in ("bca", "da", "ab", "c"):
        theirs.addFactor(list(names))
    theirs.generateFactors()
    gum.saveMRF(theirs, str(tmp_path / "m.uai"))
    factors = pgm.load(tmp_path / "m.uai").factors
    assert len(factors) == 4
    for factor in factors:
        names = [list(SIZES)[int(v.name)] for v in factor.variables]
        assert_same_entries(theirs.factor(names), names, np.asarray(factor.values))
    with pytest.raises(pgm.FormatError, match="do not match the scopes"):
        load("m.uai", (tmp_path / "m.uai").read_text().replace("# {0}", ""))


GATES = ["NoisyOR", "NoisyORNet", "NoisyORCompound", "NoisyAND", "Logit"]
AGGREGATORS = ["OR", "AND", "MAX", "MIN", "MEDIAN", "AMPLITUDE", "COUNT", "EXISTS", "FORALL", "SUM"]


@pytest.mark.parametrize("kind", GATES + AGGREGATORS)
def test_the_gates_and_aggregators_of_pyagrum(kind):
    theirs, size = gum.BayesNet(), 2 if kind in (*GATES, "OR", "AND", "EXISTS", "FORALL") else 3
    child = gum.RangeVariable("z", "", 0, size - 1)
    getattr(theirs, f"add{kind}")(child, *([0.1] if kind in GATES else []))
    for name, weight in [("x", 0.8), ("y", 0.6)]:
        theirs.add(gum.RangeVariable(name, "", 0, size - 1))
        theirs.cpt(name).fillWith(1 / size)
        if kind in GATES:
            theirs.addWeightedArc(name, "z", weight)
        else:
            theirs.addArc(name, "z")
    cpd = pgm.interop.from_pyagrum(theirs)["z"]
    names = [variable.name for variable in (*cpd.parents, cpd.child)]
    assert_same_entries(theirs.cpt("z"), names, np.asarray(cpd.probs))
