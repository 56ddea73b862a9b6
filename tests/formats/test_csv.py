import gzip
import random
import warnings

import numpy as np
import pytest

import pgm_jax as pgm
from pgm_jax._src.data.schema import Schema
from pgm_jax._src.formats.csv_table import read_chunks

ASIA = pgm.examples.asia()
CLEAN = "smoke,xray\nyes,no\nno,\nyes,yes\n"


@pytest.fixture
def written(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def read(written):
    def read(text, *variables, decimal=None):
        (evidence,) = read_chunks(written(text), Schema(variables), None, None, decimal)
        return np.asarray(evidence[variables[0]])

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ", "\u00a0;")),
        CLEAN.upper(),
        CLEAN.replace("\n", "\n\n,\n \n"),
        CLEAN.replace("\n", ",,\n"),
        "Clinic visits; all of them\nasia,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'id,xray,note,smoke\n1,no,"a, ""b""\nc",yes\n2,,,no\n3,yes,é,yes\n',
        '"","smoke" , "xray"\n"1","yes" , "no"\n"2","no",NA\n"3","yes","yes"\n',
        *(CLEAN.replace("no,\n", f"no,{gap}\n") for gap in ("?", "NA", "n/a", "#N/A", "nan", " ")),
    ],
)
def test_files_as_spreadsheets_save_them(written, text):
    evidence = pgm.load_data(written(text), ASIA)
    assert evidence.keys() == ("smoke", "xray")
    assert (evidence["smoke"].tolist(), evidence["xray"].tolist()) == ([0, 1, 0], [1, -1, 0])


@pytest.mark.parametrize(
    ("states", "cells", "expected"),
    [
        (["None", "NA", "?"], ["NA", "None", "?", ""], [1, 0, 2, -1]),
        (["Na", "K"], ["Na", "NA", "k"], [0, -1, 1]),
        ([1, 2, 3], ["1", "2.0", "03"], [0, 1, 2]),
        (["0.5", "1.5"], ["1,5", "0,50"], [1, 0]),
        (["a", "A"], ["A", " a"], [1, 0]),
        (["caf\u00e9", "th\u00e9"], ["the\u0301", "CAFE\u0301"], [1, 0]),
        (["=1+1", "<5"], ["'=1+1", "<5"], [0, 1]),
    ],
)
def test_labels(read, states, cells, expected):
    text = "id;a\n" + "".join(f"7;{cell}\n" for cell in cells)
    assert read(text, pgm.Discrete("a", states)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.5,a\n-2e3,a\n?,a\n1.250,a", [1.5, -2000, np.nan, 1.25]),
        ("x;y\n1,5;a\n\u22122;a\n1.000,5;a", [1.5, -2, 1000.5]),
        ("x;y\n1,250;a", [1.25]),
        ("x;y\n1.250;a\n0,5;a", [1250, 0.5]),
        ("x;y\n1.250;a\n0.5;a", [1.25, 0.5]),
        ("x;y\n1 250,5;a", [1250.5]),
        ('x,y\n"1,250",a\n"2,000.5",a', [1250, 2000.5]),
        ('x,y\n"1,5",a', [1.5]),
        ("x\n1,5\n2", [1.5, 2]),
    ],
)
def test_numbers(read, text, expected):
    np.testing.assert_array_equal(read(text, pgm.Real("x")), expected)


@pytest.mark.parametrize("text", ['x,y\n"1,250",a', "x;y\n1.250;a"])
def test_a_mark_that_could_be_either_is_not_guessed(read, text):
    with pytest.raises(pgm.FormatError, match=r"line 2: '1.250' could have.*decimal="):
        read(text, pgm.Real("x"))
    assert {read(text, pgm.Real("x"), decimal=mark)[0] for mark in ".,"} == {1.25, 1250}


@pytest.mark.parametrize("cell", ["tall", "5%", "1_0", "inf", "1e999", "1.5"])
def test_what_is_no_number_is_refused(read, cell):
    with pytest.raises(pgm.FormatError, match=f"line 3: 'x' is Real.*'{cell}'"):
        read(f"x;y\n2,5;a\n{cell};a", pgm.Real("x"))


def test_a_vector_has_a_column_for_each_coordinate(read):
    assert read("v[1],v[0]\n2,1\n", pgm.Real("v", (2,))).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: The file is empty"),
        ("smoke,xray\n", "a header, but no rows"),
        ("yes,no\n", "No header names a variable"),
        ("smoke,smoke\nyes,no\n", "line 1: More than one column is called 'smoke'"),
        ("Title\n\n" + CLEAN + "\nyes,maybe\n", "line 8: 'xray' has no state 'maybe'. Its states"),
        (CLEAN + "yes\n", "line 5: The row has 1 cell, but the header has 2"),
        (CLEAN + "yes,no,no\n", "line 5: The row has 3 cells"),
        ('smoke,note\nyes,"open\nno,b\n', "line 2: A quote is opened and never closed"),
        ("smoke,note\nyes,caf\xe9\n".encode("cp1252"), "line 2: The text is not UTF-8.*encoding="),
        (b"PK\x03\x04\x14\xff", "a workbook.*Save it as CSV"),
        (CLEAN.encode("utf-16-le"), "encoding='utf-16'"),
    ],
)
def test_errors_give_the_file_the_line_and_the_cause(written, content, message):
    with pytest.raises(pgm.FormatError, match=rf"data\.csv, .*{message}"):
        pgm.load_data(written(content), ASIA)


def test_a_label_in_another_case_must_be_unambiguous(read):
    with pytest.raises(pgm.FormatError, match="no state 'AB'"):
        read("a\nAB\n", pgm.Discrete("a", ["ab", "Ab"]))


def test_a_row_of_numerals_is_not_taken_for_the_header(read):
    variables = [pgm.Discrete(name, 2) for name in ("7", "0", "1")]
    assert read("id,7\n0,1\n1,0\n", *variables).tolist() == [1, 0]


def test_plated_variables_by_element_or_by_row(written):
    model = pgm.BayesianNetwork([pgm.Table(pgm.Discrete("s", ["a", "b"], plates={"i": 3}))])
    batch = pgm.load_data(written("s[2],s[0]\na,b\nb,?\n"), model)
    assert batch["s"].tolist() == [[1, -1, 0], [-1, -1, 1]]
    assert pgm.load_data(written("s\nb\na\nb\n"), model)["s"].tolist() == [1, 0, 1]
    assert pgm.load_data(written("1 2 1", "a.evid"), model)["s"].tolist() == [-1, -1, 1]


Z = pgm.Discrete("z", ["up", "down"])
CHAIN = pgm.DynamicNetwork([pgm.Table(Z)], [pgm.Table(Z, [Z.prev])])


def test_rows_are_the_steps_of_sequences(written):
    one = pgm.load_data(written("z\n\nup\n?\ndown\n\n"), CHAIN)
    assert (one["z"].tolist(), one.lengths.tolist()) == ([0, -1, 1], 3)
    path = written("z;Patient\nup;b\n;b\ndown;b\n\ndown;a\n")
    many = pgm.load_data(path, CHAIN, sequence="patient")
    assert (many["z"].tolist(), many.lengths.tolist()) == ([[0, -1, 1], [1, -1, -1]], [3, 1])
    chunks = pgm.load_data(written("z\nup\nup\ndown\n"), CHAIN, chunk_size=2)
    assert [chunk["z"].tolist() for chunk in chunks] == [[0, 0], [1]]


@pytest.mark.parametrize(
    ("text", "sequence", "message"),
    [
        ("z\nup\n\ndown\n", None, "line 3: The row is empty"),
        ("(sequence),z\n1,up\n2,up\n1,up\n", None, "line 4: The sequence '1' starts again"),
        ("id,z\n1,up\n,up\n", "id", "line 3: The row does not say which sequence"),
        ("id,z\n1,up\n", "case", "line 1: There is no column 'case'"),
    ],
)
def test_steps_whose_place_is_in_doubt(written, text, sequence, message):
    with pytest.raises(pgm.FormatError, match=message):
        pgm.load_data(written(text), CHAIN, sequence=sequence)


def test_encodings_and_gzip(written):
    expected = pgm.load_data(written(CLEAN), ASIA).indices.tolist()
    wide = pgm.load_data(written(CLEAN.encode("utf-16")), ASIA, encoding="utf-16")
    packed = pgm.load_data(written(gzip.compress(CLEAN.encode()), "data.csv.gz"), ASIA)
    assert wide.indices.tolist() == packed.indices.tolist() == expected
    with pytest.raises(pgm.FormatError, match="not a whole gzip file"):
        pgm.load_data(written(gzip.compress(CLEAN.encode())[:-9], "data.csv.gz"), ASIA)


@pytest.mark.parametrize("name", ["data.csv", "data.evid"])
def test_damaged_data_gives_evidence_or_a_format_error(written, name):
    clean = b'smoke;xray;x\r\nyes;"no";1,5\r\nno;?;2\r\n' if "csv" in name else b"2\n1 0 1\n1 1 0\n"
    parts = [
        *(pgm.Table(ASIA.variable(n)) for n in ("smoke", "xray")),
        pgm.LinearGaussian(pgm.Real("x")),
    ]
    model, draw, refused = pgm.BayesianNetwork(parts), random.Random(name), 0
    for _ in range(300):
        damaged = bytearray(clean)
        for at in draw.choices(range(len(clean)), k=draw.randint(1, 3)):
            damaged[at : at + draw.choice([0, 1, 4])] = draw.choices(
                clean + b"\0\xff\t.-e9", k=draw.randint(0, 2)
            )
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                assert pgm.load_data(written(bytes(damaged), name), model).indices.shape[-1] == 2
        except pgm.FormatError as error:
            refused += 1
            assert f"{name}, line " in str(error)
    assert 0 < refused < 300


def test_chunks_are_read_only_when_asked_for(written):
    chunks = pgm.load_data(written(CLEAN + "no,no\nno,maybe\n"), ASIA, chunk_size=2)
    assert [next(chunks)["smoke"].tolist() for _ in range(2)] == [[0, 1], [0, 1]]
    with pytest.raises(pgm.FormatError, match="line 6"):
        next(chunks)


def test_a_real_table_agrees_with_pandas(shared_data):
    import pandas as pd

    path = shared_data / "tables" / "mushroom.csv.gz"
    frame = pd.read_csv(path)
    model = pgm.BayesianNetwork(pgm.Table(pgm.Discrete(c, frame[c].unique())) for c in frame)
    codes = np.stack([frame[column].factorize()[0] for column in frame], -1)
    np.testing.assert_array_equal(pgm.load_data(path, model).indices, codes)
