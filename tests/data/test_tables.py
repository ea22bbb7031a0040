"""Tables as people save them give the clean table's numbers, or a message that names the cause."""

import csv
import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pycrust.data import plain, table
from pycrust.data.loading import FIND, load
from pycrust.data.samples import Reading

X = np.random.default_rng(0).normal(size=(40, 3)).round(2) * [1, 1, 1000]
Y = ["cat", "dog"] * 20
HEAD = "id,a,b,c,label,note"
ROWS = [f"{i + 7},{a:.2f},{b:.2f},{c:.1f},{Y[i]},it's row {i}" for i, (a, b, c) in enumerate(X)]
CLEAN = "\n".join([HEAD, *ROWS]) + "\n"
BARE = [f"{a:.2f},{b:.2f},{c:.1f}" for a, b, c in X]


def use_csv_module(monkeypatch):
    monkeypatch.setattr(plain.PlainReader, "__call__", lambda self, text: None)


@pytest.fixture(params=["csv", "native"])
def read(request, monkeypatch, tmp_path):
    if request.param == "csv":
        use_csv_module(monkeypatch)

    def read(text, sources=None, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, sources, reading=Reading(note=read.notes.append, **options))

    read.notes = []
    return read


def lines(*rows):
    return "\n".join(rows) + "\n"


def with_cell(value, row=2, column=1):
    cells = [line.split(",") for line in ROWS]
    cells[row][column] = value
    return lines(HEAD, *map(",".join, cells))


def european(text):
    return text.replace(",", ";").replace(".", ",")


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": european(CLEAN),
    "thousands points": re.sub(r"(\d)(\d{3},)", r"\1.\2", european(CLEAN)),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "upper case": lines(HEAD.upper(), *ROWS),
    "title": "Pets of 2024, all shops\n\n" + CLEAN,
    "padded title": "Pets,,,,,\n,,,,,\n" + CLEAN,
    "groups": "Key,Sizes,,,,\n" + CLEAN,
    "comments": "# made: today\n# by: me\n" + CLEAN + "# end\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "fence": "```csv\n" + CLEAN + "```\n",
    "empty rows": lines(HEAD, "", *ROWS[:5], "  ", ",,,,,", *ROWS[5:], ",,,,,", ""),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "quoted": lines(*('"' + row.replace(",", '","') + '"' for row in [HEAD, *ROWS])),
    "line break in text": with_cell('"two,\nlines"', column=5),
    "line breaks in all text": lines(HEAD, *(row.replace("it's", '"it\n') + '"' for row in ROWS)),
    "double spacing": CLEAN.replace("\n", "\n\n"),
    "short rows": re.sub(r";it's row \d*[05]", "", CLEAN.replace(",", ";")),
    "inch mark": with_cell('5" long', column=5),
    "nul": with_cell("padded\0", column=5),
    "stray label case": with_cell(" Cat. ", column=4),
    "full-width label": with_cell("ｃａｔ", column=4),
    "pandas index": CLEAN.removeprefix("id"),
    "r row names": CLEAN.removeprefix("id,"),
    "unknown id name": CLEAN.replace("id", "Passenger", 1),
}


@pytest.mark.parametrize("block", [1 << 21, 100])
@pytest.mark.parametrize("form", SAME)
def test_every_spelling_gives_the_same_samples(read, monkeypatch, form, block):
    monkeypatch.setattr(table, "_BLOCK_BYTES", block)
    samples = read(SAME[form], {"labels": "label"})
    np.testing.assert_allclose(samples.features, X, rtol=1e-6)
    assert samples.extras["labels"].tolist() == Y
    assert samples.names == [str(i + 7) for i in range(40)]


@pytest.mark.parametrize(
    "text",
    [
        lines(*BARE),
        european(lines(*BARE)),
        lines("0,1,2", *BARE),
        lines(",0,1,2", *(f"{i},{row}" for i, row in enumerate(BARE))),
        lines(*(f"{i + 1},{row}" for i, row in enumerate(BARE))),
        lines(*(f"{row},{label}" for row, label in zip(BARE, Y, strict=True))),
        lines("# a,b,c", *BARE),
        lines("# a b c", *("  " + row.replace(",", "   ") for row in BARE)),
        lines("x,y,z", *BARE),
        lines("A title", *BARE),
    ],
)
def test_tables_of_bare_numbers(read, text):
    np.testing.assert_allclose(read(text).features, X, rtol=1e-6)


@pytest.mark.parametrize("header", [[], ["a"]])
def test_one_column(read, header):
    assert read(lines(*header, "1.5", "", "2.5", "7")).features.tolist() == [[1.5], [2.5], [7]]


def test_labels_ids_and_text_are_left_out_aloud(read):
    numbered = CLEAN.replace("cat", "0").replace("dog", "1")
    samples = read(numbered)
    assert samples.features.shape == (40, 3)
    assert not samples.extras
    assert all(name in read.notes[0] for name in ("'id'", "'label'", "'note'"))
    assert read(numbered, {"labels": FIND}).extras["labels"].tolist() == [0, 1] * 20


@pytest.mark.parametrize("pixels", [False, True])
def test_an_unnamed_label_column_is_never_a_silent_feature(read, pixels):
    images = np.random.default_rng(1).integers(0, 9, (40, 3)) * [0, 1, 1]
    rows = [",".join(map(str, row)) for row in images] if pixels else BARE
    text = lines(*(f"{i // 10},{row}" for i, row in enumerate(rows)))
    with pytest.raises(ValueError, match=r"column 1.*--labels 1 or --ignore 1"):
        read(text)
    assert read(text, {"labels": "first"}).features.shape == (40, 3)
    assert read(text, ignore="1").features.shape == (40, 3)
    assert read(text, columns="*").features.shape == (40, 4)


def test_shuffled_ids_under_an_unknown_name_are_asked_about(read):
    ids = np.random.default_rng(2).choice(9000, 40, replace=False)
    text = lines("patient,a,b,c", *(f"{i},{row}" for i, row in zip(ids, BARE, strict=True)))
    with pytest.raises(ValueError, match="--ignore 'patient'"):
        read(text)


def test_coordinates_that_count_up_are_not_ids(read):
    assert read(lines("x,y", "1,5", "2,3", "3,1", "4,1", "5,10")).features.shape == (5, 2)


def test_tables_of_whole_numbers_are_all_features(read):
    for high in (2, 5, 256):
        values = np.random.default_rng(high).integers(0, high, (60, 8))
        assert read(lines(*(",".join(map(str, row)) for row in values))).features.shape == (60, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(""), r"line 4, column 'a': '' is a missing.*--fill-missing"),
        (with_cell("NaN"), r"line 4, column 'a': 'NaN' is a missing"),
        (with_cell("n/a", row=0), r"line 2, column 'a': 'n/a' is a missing"),
        (with_cell("inf"), r"line 4, column 'a': 'inf' is too large"),
        (with_cell("1e60"), r"line 4, column 'a': '1e60' is too large"),
        (with_cell("#DIV/0!"), r"line 4, column 'a': '#DIV/0!' is not a plain number"),
        (with_cell('"1,5"'), r"line 4, column 'a': '1,5' has another decimal mark"),
        (with_cell("1,5"), r"line 4: 7 cells where the table has 6"),
        (with_cell('"open', column=5), r"line 4: .*close its quote"),
        (with_cell("", column=4), r"line 4, column 'label': the label '' is missing"),
        (CLEAN.replace("dog", "Cat"), r"line 3.*--label-spelling"),
        (CLEAN + "Total,1,2,3,,\n", r"line 42: .* sums up the table"),
        (CLEAN + CLEAN, r"line 42, column 'a': 'a' is not a plain number"),
        (lines(HEAD, ",cm,cm,kg,,", *ROWS), r"line 2, column 'a': 'cm'"),
        (lines("a,b,label", *["5 cm,1.5,x"] * 3), r"line 2, column 'a': '5 cm'"),
        (lines("a;b;label", *["1,234;7;x"] * 3), r"line 2, column 'a': '1,234'.*--decimal"),
        (lines("a;b;label", *["1.234;7;x"] * 3), r"line 2, column 'a': '1.234'.*--decimal"),
        (lines("2020,2021,2022", *BARE), r"line 1: .*--header or --no-header"),
        (lines("oops,1.5,2.5", *BARE), r"line 1: .*--header or --no-header"),
        (lines(HEAD), "no rows"),
        ("", "is empty"),
        (CLEAN.replace("cat", "é").encode("cp1252"), "--encoding"),
        (CLEAN.replace("label", "kind"), r"no such column; its columns are 'id', 'a'"),
    ],
    ids=lambda value: "text" if len(value) > 70 else None,
)
def test_unclear_tables_name_the_line_the_value_and_the_fix(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, {"labels": "label"})


def test_the_fixes_work(read):
    unclear = lines("a;b", *["1,234;7"] * 3)
    assert read(unclear, decimal=",").features[0, 0] == np.float32(1.234)
    assert read(unclear, decimal=".").features[0, 0] == 1234
    assert read(with_cell(""), fill_missing=True).features[2, 0] == pytest.approx(
        np.delete(X[:, 0], 2).mean()
    )
    assert len(read(lines("2020,2021,2022", *BARE), header=True).features) == 40
    assert len(read(CLEAN.encode("utf-16"), encoding="utf-16").features) == 40
    for choice, classes in (("merge", 1), ("keep", 2)):
        samples = read(CLEAN.replace("dog", "Cat"), {"labels": "label"}, label_spelling=choice)
        assert len(set(samples.extras["labels"])) == classes
    np.testing.assert_allclose(read(CLEAN, columns="A,4").features, X[:, ::2], rtol=1e-6)


def test_letters_keep_their_case_and_booleans_count(read):
    samples = read(lines("a,on,label", "1.5,True,a", "2.5,FALSE,A"), {"labels": "label"})
    assert samples.features.tolist() == [[1.5, 1], [2.5, 0]]
    assert samples.extras["labels"].tolist() == ["a", "A"]


def test_surprises_far_below_the_opening_lines(read, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_BYTES", 2000)
    rows = [f"{i % 7 * 3},{i % 5 * 9}," for i in range(3000)]
    assert read(lines("a,b,c", *rows, "1.5,2,")).features[-1].tolist() == [1.5, 2]
    with pytest.raises(ValueError, match="line 3002, column 'c': '4'"):
        read(lines("a,b,c", *rows, "1,2,4"))
    with pytest.raises(ValueError, match="line 3002, column 'b': 'x'"):
        read(lines("a,b,c", *rows, "1,x,"))


def test_a_table_past_the_memory_limit_goes_to_disk(read):
    packed = gzip.compress(CLEAN.encode())
    for samples in (read(CLEAN, memory_limit=100), read(packed, name="t.CSV.gz", memory_limit=100)):
        assert isinstance(samples.features, np.memmap)
        np.testing.assert_allclose(samples.features, X, rtol=1e-6)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    notes=st.lists(st.text("ab ,;|\t\"'\n#é", max_size=8), min_size=5, max_size=40),
    width=st.integers(1, 6),
)
def test_whatever_the_csv_module_writes_is_read_back(
    tmp_path_factory, separator, quoting, notes, width
):
    values = np.random.default_rng(width).normal(size=(len(notes), width))
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerow([*(f"f{i}" for i in range(width)), "note"])
        writer.writerows([*row, note] for row, note in zip(values.tolist(), notes, strict=True))
    np.testing.assert_array_equal(load(path).features, values.astype(np.float32))


@pytest.mark.parametrize(
    "form",
    [
        "clean",
        "decimal commas",
        "thousands points",
        "typographic minus",
        "bom and crlf",
        "closing separator",
        "quoted",
        "padded",
        "line breaks in all text",
        "double spacing",
    ],
)
def test_usual_tables_are_split_natively(tmp_path, monkeypatch, form):
    monkeypatch.setattr(table._Parser, "_parse_block", None)
    (tmp_path / "t.csv").write_bytes(SAME[form].encode())
    np.testing.assert_allclose(load(tmp_path / "t.csv").features, X, rtol=1e-6)


@pytest.mark.parametrize("spelling", ["{!r}", "{:.18e}", "{:.3f}", "{:+.9G}", "{:.45f}"])
def test_numbers_round_as_python_rounds_them(tmp_path, spelling):
    """Of every size, and half way between two floats or next to that."""
    rng = np.random.default_rng(3)
    floats = np.float32(rng.normal(size=3000) * 10.0 ** rng.integers(-46, 38, 3000))
    halves = (floats.astype(float) + np.nextafter(floats, 0)) / 2
    values = np.c_[floats, halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf)]
    typed = [list(map(spelling.format, row)) for row in values.tolist()]
    (tmp_path / "t.csv").write_text(lines("a,b,c,d", *map(",".join, typed)))
    expected = np.float32([list(map(float, row)) for row in typed])
    assert load(tmp_path / "t.csv").features.tobytes() == expected.tobytes()


SLIPS = [
    '"',
    '""',
    ' "',
    " ",
    "\t",
    "\n",
    "\n\n",
    ",",
    ".",
    "\0",
    "e99",
    "NA",
    "\n# note\n",
    "\xa0",
    '\n""\n',
    "\n#",
]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    text=st.sampled_from([*SAME.values(), lines(*BARE).replace(",", "  ")]),
    slips=st.lists(st.tuples(st.floats(0.05, 1), st.sampled_from(SLIPS)), max_size=3),
    block=st.sampled_from([150, 1 << 21]),
    fill=st.booleans(),
)
def test_the_native_reader_and_the_csv_module_agree(tmp_path_factory, text, slips, block, fill):
    for share, slip in slips:
        text = text[: int(share * len(text))] + slip + text[int(share * len(text)) :]
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_bytes(text.encode())

    def outcome():
        try:
            samples = load(path, reading=Reading(fill_missing=fill, threads=2))
        except ValueError as error:
            return str(error)
        return samples.features.tolist(), samples.names, samples.lines.tolist()

    with pytest.MonkeyPatch.context() as monkeypatch:
        use_csv_module(monkeypatch)
        expected = outcome()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(table, "_BLOCK_BYTES", block)
        assert outcome() == expected
