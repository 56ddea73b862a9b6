"""No row of a CSV file vanishes, shifts or is invented without an error."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgm_jax as pgm

MODEL = pgm.BayesianNetwork(
    [
        *(pgm.Table(pgm.Discrete(name, ["yes", "no"])) for name in ("smoke", "xray", "Chest pain")),
        *(pgm.LinearGaussian(pgm.Real(name)) for name in ("age", "height", "Größe")),
        pgm.Table(pgm.Discrete("kids", 8)),
    ]
)
NAN = np.nan


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "data.csv"

    def read(content, name, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return np.asarray(pgm.load_data(path, MODEL, **options)[name])

    return read


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        # Line breaks in cells.
        (
            'id,"Weight\n(kg)",age,height,comment\r\n1,80,35,180,\r\n2,60,41,165,\r\n',
            "age",
            [35, 41],
        ),
        ('"Chest\npain",smoke,xray\r\nyes,no,no\r\nno,yes,no\r\n', "Chest pain", [0, 1]),
        ('id,"Notes\n(free text)",smoke,xray\r\n1,a,yes,no\r\n2,b,no,yes\r\n', "smoke", [0, 1]),
        ('"Title\nsmoke,xray\nend"\nid;"a\n";smoke\n1;;no\n', "smoke", [1]),
        ('"' + "long\n" * 80 + '",smoke\na,no\n', "smoke", [1]),
        ('note,smoke,xray\n"a\nb",yes,no\n"c,d,e\nf",no,no\n', "smoke", [0, 1]),
        ('smoke,note\nyes,"a\nb, c" \nno,3" wide\n', "smoke", [0, 1]),
        # Which record is the header.
        ("Smoke\n\nid,smoke\n1,yes\n2,no\n", "smoke", [0, 1]),
        ("smoke,first,second\nyes,xray,age\nno,xray,height\n", "smoke", [0, 1]),
        # Rows of gaps, and spacing.
        ("smoke,xray\nyes,no\n,\nno,no\n", "smoke", [0, -1, 1]),
        ("smoke,xray\n,\n,\nyes,no\n,\n", "smoke", [-1, -1, 0, -1]),
        ('age\n""\n1\n""\n""\n', "age", [NAN, 1, NAN, NAN]),
        ("smoke,xray\nyes,no\n,\n,\n", "smoke", [0, -1, -1]),
        ("smoke,xray\r\nyes,no\r\n\r\nno,no\r\n,\r\n,\r\n,\r\n", "smoke", [0, 1]),
        ("smoke\nyes\nno\n\n\n", "smoke", [0, 1]),
        ("age,height\n1,2,\n3,4,\n", "age", [1, 3]),
        # Titles that are nearly a name, over cells that cannot be that variable's.
        ("xray,smoked\nyes,ham\nno,eel\nno,tea\n", "xray", [0, 1, 1]),
        ("xray,heights\nyes,Golan\n", "xray", [0]),
        # Not totals.
        ("smoke,age,height\nno,1,5\nno,2,5\nno,4,5\n,7,5\n", "age", [1, 2, 4, 7]),
        ("firm,age\nShell,1\nBP,2\nTotal,7\n", "age", [1, 2, 7]),
        ("name,age\nAnn,1\nBob,2\nCy,3\n", "age", [1, 2, 3]),
        ("rating,age\naverage,1\ngood,3\naverage,2\n", "age", [1, 3, 2]),
    ],
)
def test_rows_keep_their_places(read, text, name, expected):
    np.testing.assert_array_equal(read(text, name), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('smoke,note\nyes,"see\nno,ok\nyes,3" wide\nno,ok\n', "line 2: A quote.*to line 4"),
        ('smoke,note\nyes,"see\nno,ok\nyes,3"\nno,ok\n', "line 2: A quote.*to line 4"),
        ('note,smoke\n"see,yes\nok,no\n3",yes\n', "line 2: A quote.*to line 4"),
        ('smoke,"note\nyes,a\nno,3"\nno,b\n', "line 1: A quote.*to line 3"),
        ('"Visits\nsmoke,xray\nyes,no\n', "line 1: A quote is opened and never closed"),
        ("name,age\nAnn,1\nBob,2\nCy,3\nTotal,6\n", "line 5: The row is marked 'Total'.*sum"),
        ("name;age\nA;1,04\nB;2,04\n\nSumme:;3,1\nC;1\n", "line 5: The row is marked 'Summe:'"),
        ("name,age\nGrand total,6\nAnn,1\nBob,5\n", "line 2: .*sum of the rows below"),
        ("name,age\nAnn,1\nBob,2\nCy,4\nAverage,2.33\n", "line 5: .*mean of the rows above"),
        ("name,age\nAnn,1\nBob,2\nCy,4\n,7\n", "line 5: The row has an empty first cell"),
        ("smoke,age\nno,1\nyes,2\nno,4\n,7\n", "line 5: The row has an empty first cell"),
        ("smoke,Height (cm)\nno,180\n", "line 1: .*no column 'height'"),
        ("xray,smoker\nno,Y\nno,N\n", "line 1: .*no column 'smoke'"),
        ("name,kids\nAnn,1\nBob,2\nTOTAL,3\n", "line 4: The row is marked 'TOTAL'"),
        ("height,age,note\n2,41,\n1,80,35,\n", "line 3: The row has 4 cells.*needs quotes"),
        ("age\n1\n\n2\n", "line 3: .*spacing or a missing value"),
        ("smoke\nyes\nno\nsmoke,xray\nyes,no\n", "line 4: 'smoke' has no state"),
    ],
)
@pytest.mark.parametrize("size", [1, 100])
def test_rows_in_doubt_are_refused(tmp_path, text, message, size):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(pgm.FormatError, match=message):
        list(pgm.load_data(tmp_path / "data.csv", MODEL, chunk_size=size))


def test_a_long_note_is_read_and_the_csv_module_is_left_as_it_was(read):
    limit, note = csv.field_size_limit(), "é" * 140_000
    assert read(f'smoke,note\nyes,{note}\nno,"{note}\n"\n', "smoke").tolist() == [0, 1]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("written", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("named", [None, "cp1252", "utf-16"])
def test_a_byte_order_mark_outranks_the_encoding(read, written, named):
    content = "\ufeffGröße\tsmoke\r\n1,5\tyes\r\n".encode(written)
    assert read(content, "Größe", encoding=named).tolist() == [1.5]


def test_encodings_have_the_names_that_python_gives_them(read):
    assert read("Größe\n2\n".encode("cp850"), "Größe", encoding="cp850").tolist() == [2]


def test_a_name_that_the_encoding_garbles_is_refused(read):
    with pytest.raises(pgm.FormatError, match="UTF-8 that was read as cp1252"):
        read("Größe,age\n1,2\n", "age", encoding="cp1252")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    notes=st.lists(st.text('ab ,;\t"\n\r', max_size=6), min_size=2, max_size=5),
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_text_beside_the_variables_changes_nothing(read, notes, order, delimiter):
    ages = list(range(10, 9 + len(notes)))
    rows = zip(notes, ["age", *ages], ["smoke", *["no"] * len(ages)], strict=True)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([row[at] for at in order] for row in rows)
    assert read(text.getvalue(), "age").tolist() == ages


@pytest.mark.parametrize("names", [["age"], ["age", "height"]])
def test_rows_of_gaps_as_pandas_writes_them(read, names):
    frame = pd.DataFrame(dict.fromkeys(names, (NAN, 1, NAN, NAN, 2, NAN)))
    np.testing.assert_array_equal(read(frame.to_csv(index=False), "age"), frame["age"])
