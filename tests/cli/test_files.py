"""What the command does with its users' files: their rows, their encodings and their safety."""

import csv
import io
import pathlib

import pytest

import pgm_jax as pgm
from pgm_jax._src.cli.main import main

HUGIN = """net { }
node Âge { states = ("young" "old"); }
node ill { states = ("yes" "no"); }
node sex { states = ("f" "m"); }
potential (Âge) { data = (0.5 0.5); }
potential (sex) { data = (0.5 0.5); }
potential (ill | Âge) { data = ((0.1 0.9)(0.8 0.2)); }
"""


@pytest.fixture
def predict(capsys, tmp_path, monkeypatch):
    """The rows that are predicted for this data, or the error."""
    monkeypatch.chdir(tmp_path)

    def predict(data, options="", encodings=("utf-8", "utf-8")):
        pathlib.Path("m.net").write_bytes(HUGIN.encode(encodings[0]))
        pathlib.Path("d.csv").write_bytes(data.encode(encodings[1]))
        status = main(f"predict m.net d.csv -q ill {options}".split())
        out, err = capsys.readouterr()
        return err if status else list(csv.DictReader(io.StringIO(out)))

    return predict


def chances(rows):
    return [round(float(row["P(ill=yes)"]), 9) for row in rows]


@pytest.mark.parametrize(
    ("encodings", "options"),
    [
        (("cp1252", "utf-8-sig"), "--encoding cp1252"),
        (("cp1252", "utf-16"), "--encoding cp1252"),
        (("utf-8-sig", "cp1252"), "--encoding cp1252"),
        (("utf-16", "utf-8"), ""),
        (("cp1252", "utf-8"), "--model-encoding cp1252"),
        (("utf-8", "cp1252"), "--data-encoding cp1252"),
    ],
)
def test_the_model_and_the_data_may_differ_in_encoding(predict, encodings, options):
    assert chances(predict("Âge,sex\nyoung,f\nold,m\n", options, encodings)) == [0.1, 0.8]


@pytest.mark.parametrize("encodings", [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_one_encoding_for_two_cannot_hide_a_column(predict, encodings):
    assert "--data-encoding" in predict("Âge,sex\nyoung,f\n", "--encoding cp1252", encodings)


@pytest.mark.parametrize(
    "data",
    ["Âge,sex\nyoung,f\n,\nold,m\n", 'Âge\nyoung\n""\nold\n', "id,Âge\n1,young\n,\n3,old\n"],
)
def test_a_row_of_gaps_gets_its_row(predict, data):
    assert chances(predict(data)) == [0.1, 0.45, 0.8]


def test_unused_columns_come_back_as_text(predict):
    found = predict('id;Âge;ill;note;note\n007;young;no;"a;\nb";c\n008;;yes;=1+1;-2\n')
    assert [list(row.items())[:5] for row in found] == [
        list(zip(["id", "ill (given)", "note", "note (given)", "ill"], cells, strict=True))
        for cells in (["007", "no", "a;\nb", "c", "no"], ["008", "yes", "'=1+1", "-2", "no"])
    ]


def test_a_row_of_gaps_changes_no_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    side, x = pgm.Discrete("side", ["a", "b"]), pgm.Real("x")
    pgm.save(start := pgm.BayesianNetwork([pgm.Table(side), pgm.LinearGaussian(x)]), "m.pgm")
    pathlib.Path("d.csv").write_text("side,x\na,1\n,\nb,2\nb,3\nb,6\n")
    assert main(["fit", "m.pgm", "d.csv", "-o", "out.pgm"]) == 0
    assert "ClosedForm" in capsys.readouterr().out
    for model in (pgm.load("out.pgm"), pgm.fit(start, pgm.load_data("d.csv", start)).model):
        found = model["side"].probs[0], model["x"].bias.item(), model["x"].cov.item()
        assert found == pytest.approx((0.25, 3, 3.5), 1e-5)
