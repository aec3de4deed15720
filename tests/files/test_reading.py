"""Files as people save them give the clean file's result. All rows are synthetic."""

import gzip

import pandas as pd
import polars as pl
import pytest
from xlsxwriter import Workbook

import clframe
from clframe import DataError
from tests.helpers import assert_same

ROWS = pl.DataFrame(
    {
        "région": ["Zürich", "Genève", "Zürich", "Genève"],
        "shop": ["007", "7", "07", "7"],
        "y_true": [1, 0, 1, 0],
        "y_score": [0.9, 0.25, 0.4, 0.5],
    }
)
CLEAN = ROWS.write_csv()
SEMICOLONS = ROWS.write_csv(separator=";", decimal_comma=True)
SAVED = {
    "clean.csv": CLEAN.encode(),
    "semicolons.csv": SEMICOLONS.encode("cp1252"),
    "tabs.tsv": ROWS.write_csv(separator="\t").encode("utf-16"),
    "mark.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "title.csv": f"Scores, by shop\n\n{CLEAN}".encode(),
    "padded title.csv": f"Scores;;;\n;;;\n{SEMICOLONS};;;\n".encode(),
    "empty rows.csv": CLEAN.replace("\n", "\n\n").encode(),
    "header.csv": CLEAN.replace("région,shop,y_true", " Région ,SHOP, Y_True").encode(),
    "small.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": ROWS.write_ndjson().encode(),
}
OPTIONS = {"y_true": "y_true", "cluster": ["région", "shop"]}


@pytest.mark.parametrize("name", [*SAVED, "book.xlsx", "rows.parquet"])
def test_a_file_as_it_is_saved(tmp_path, name):
    path = tmp_path / name
    if name in SAVED:
        path.write_bytes(SAVED[name])
    elif name.endswith("xlsx"):
        ROWS.write_excel(path, position="B3")
    else:
        ROWS.write_parquet(path)
    table = clframe.evaluate(path, **OPTIONS).report(by=["région", "shop"])
    assert isinstance(table, pl.LazyFrame) == name.endswith("parquet")
    assert_same(table.lazy().collect(), ROWS.clf(**OPTIONS).report(by=["région", "shop"]))


def test_a_glob_and_nested_lines(tmp_path):
    for i, part in enumerate(ROWS.iter_slices(2)):
        part.select("y_true", answer=pl.struct("y_score")).write_ndjson(tmp_path / f"{i}.jsonl")
    assert_same(
        clframe.evaluate(tmp_path / "*.jsonl", y_score="answer.y_score").report(), ROWS.clf.report()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Bern,1,1\n", "row 6 has 3 fields"),
        (CLEAN.replace("0.25", "0,25"), "row 3 has 5 fields"),
        (CLEAN.replace("shop", "y_true"), "'y_true' twice"),
        ("", "empty"),
        ("y_true,y_score\n", "no rows"),
    ],
)
def test_a_broken_file(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text, "utf-8")
    with pytest.raises(DataError, match=message):
        clframe.evaluate(tmp_path / "rows.csv").report()


def test_files_with_other_columns(tmp_path):
    ROWS.write_csv(tmp_path / "a.csv")
    ROWS.drop("y_true").write_csv(tmp_path / "b.csv")
    with pytest.raises(DataError, match="differ in the columns 'y_true'"):
        clframe.evaluate(tmp_path / "*.csv").report()


def test_a_hidden_sheet_is_passed_over(tmp_path):
    with Workbook(tmp_path / "book.xlsx") as book:
        ROWS.head(1).write_excel(book, "old")
        ROWS.write_excel(book, "new")
        book.get_worksheet_by_name("new").activate()
        book.get_worksheet_by_name("old").hide()
    assert clframe.evaluate(tmp_path / "book.xlsx").report()["n"].item() == 4


@pytest.fixture
def evaluate(tmp_path):
    """Return a function that saves text or bytes as a file, and evaluates that file."""

    def save_and_evaluate(content, name="rows.csv", **roles):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return clframe.evaluate(tmp_path / name, **roles)

    return save_and_evaluate


def lines(text):
    return text.replace(" / ", "\n") + "\n"


@pytest.mark.parametrize(
    ("text", "options", "accuracy"),
    [
        ("1,1 / 2,2 / 3,3 / 3,refused / 2,1", {"abstain": True, "unscored": "wrong"}, 0.6),
        ("1,1 / 2,2 / 3,3 / 3,refused / 2,1", {"abstain": "refused"}, 0.75),
        ("01,10 / 10,10 / 12,12 / 02,12", {}, 0.5),
        ("1.0,1 / 2.0,2 / ,3 / 3.0,1", {}, 2 / 3),
        ("1.0,1 / 2,2.0 / other,1 / 3.0,3", {}, 0.75),
        ("3.10,3.10 / 3.1,3.10 / 3.2,3.2", {"labels": ["3.1", "3.10", "3.2"]}, 2 / 3),
        ("cat,cat / dog,dog / fox,cat / y_true,y_pred / cat,cat", {}, 0.75),
        ("cat,cat / dog,dog / fox,cat / \ufeffy_true,y_pred / cat,cat", {}, 0.75),
        ("caf\xe9,cafe\u0301 / tea,tea / milk,tea / tea,tea", {}, 0.75),
    ],
)
def test_the_same_text_is_the_same_class(evaluate, text, options, accuracy):
    report = evaluate(lines(f"y_true,y_pred / {text}")).report(average="micro", **options)
    assert report["accuracy"].item() == pytest.approx(accuracy)


STRAY_QUOTES = 'text,y_true,y_score / "so it goes,1,0.9 / fine,0,0.2 / the end",1,0.4 / ok,0,0.1'


def test_stray_quotes_between_tabs_swallow_no_row(evaluate):
    report = evaluate(lines(STRAY_QUOTES).replace(",", "\t")).report()
    assert report.select("tp", "fp", "fn", "tn").row(0) == (1, 0, 1, 2)


@pytest.mark.parametrize(
    ("text", "row"),
    [(STRAY_QUOTES, 2), ('y_true,y_score,note / 1,0.9,a / 0,0.1,"cut / 1,0.1,b', 3)],
)
def test_stray_quotes_between_commas_are_an_error(evaluate, text, row):
    with pytest.raises(DataError, match=f"quote in row {row} is not closed"):
        evaluate(lines(text)).report()


def test_labels_inside_quoted_text_make_no_rows(evaluate):
    text = 'y_true,y_pred,why / yes,yes,"Votes: / yes, no, yes / no, yes, no" / no,no,ok'
    assert evaluate(lines(text), pos_label="yes").report()["n"].item() == 2


def test_text_with_line_breaks_is_one_row(evaluate):
    text = 'text,y_true,y_score / "one, two, three / four, five, six / end",1,0.9 / ok,0,0.1'
    assert evaluate(lines(text)).report()["n"].item() == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,y_true,y_pred / 1,1,0 / 2,0,1 / 3,0,0 / Total,1,1", "begins with 'Total'"),
        ("1,0.9 / 0,0.2 / 1,0.4 / 0,0.1", "has no header.*--columns"),
        ("DE,1,0.9 / US,0,0.2", "has no header"),
        ("y_true,y_pred / a,b / y_pred,y_true / a,a", "header again in another order"),
        ("id,y_true,y_score / 1,1,0,9 / 2,0,0,2", "row 2 has 4 fields"),
    ],
)
def test_a_row_is_neither_invented_nor_lost(evaluate, text, message):
    with pytest.raises(DataError, match=message):
        evaluate(lines(text)).report()


def test_a_file_without_a_header(evaluate):
    model = evaluate(lines("1,0.9 / 0,0.2 / 1,0.4 / 0,0.1"), columns=["y_true", "y_score"])
    assert model.report().select("tp", "fp", "fn", "tn").row(0) == (1, 0, 1, 2)


@pytest.mark.parametrize("key", ["3.10", "+441234", "12E3", "007", "1e-05", "déjà vu", "ÉLEVÉ"])
def test_a_key_stays_as_it_is_written(evaluate, key):
    model = evaluate("key,y_true,y_score\n" + f"{key},1,0.9\n{key},0,0.1\n" * 150)
    assert model.report(by="key")["key"].to_list() == [key]
    assert set(model.audit_sample(10)["key"]) == {key}


def test_a_key_is_a_number_if_it_is_written_back_alike(evaluate):
    model = evaluate(lines("a,b,y_true,y_score / 10,0.25,1,0.9 / 9,NA,0,0.1"))
    assert model.report(by=["a", "b"]).select("a", "b").rows() == [(9, None), (10, 0.25)]


def test_a_point_that_may_part_thousands_is_not_guessed(evaluate):
    model = evaluate(lines("y_true;y_pred;sum / 1;1;1.250 / 1;0;750"), amount="sum")
    with pytest.raises(clframe.SchemaError, match=r"1\.25 or 1250"):
        model.report(metrics="amount_recall")


def test_a_sheet_keeps_every_digit(tmp_path):
    scores = [1e-10, 2e-10, 0.9999999996, 0.9999999997, 0.1234567890123]
    rows = pl.DataFrame({"y_true": [0, 1, 0, 1, 1], "y_score": scores, "key": "3.10"})
    rows.write_excel(tmp_path / "book.xlsx")
    decided = clframe.evaluate(tmp_path / "book.xlsx").decide()
    assert decided.select(rows.columns).rows() == rows.rows()


def test_a_workbook_that_opens_on_a_chart(tmp_path):
    with Workbook(tmp_path / "book.xlsx") as book:
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=rows!$D$2:$D$5"})
        book.add_chartsheet().set_chart(chart)
        ROWS.write_excel(book, "rows")
    assert clframe.evaluate(tmp_path / "book.xlsx").report()["n"].item() == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", '"y_true" "y_score" / "1" 1 0.9 / "2" 0 0.2'),
        ("r.csv", '"y_true","y_score" / "1",1,0.9 / "2",0,0.2'),
        ("spark.csv", 'text,y_true,y_score / "he said \\"a\\", and left",1,0.9 / b,0,0.2'),
        ("long.csv", f"text,y_true,y_score / {'x' * 150_000},1,0.9 / b,0,0.2"),
        ("title.csv", "Scores, March 2026 / id,y_true,y_score / 1,1,0.9 / 2,0,0.2"),
        ("narrow title.csv", "Scores, March 2026 / y_true,y_score / 1,0.9 / 0,0.2"),
        ("semicolon.csv", "a;b,y_true,y_score / c;d,1,0.9 / e;f,0,0.2"),
        ("trailing.csv", "y_true,y_score / 1,0.9, / 0,0.2,"),
        ("nan.jsonl", '{"y_true":1,"y_score":0.9,"a":NaN} / {"y_true":0,"y_score":0.2,"a":1.5}'),
        ("list.json", '[{"y_true":1,"y_score":0.9}, / {"y_true":0,"y_score":0.2}]'),
        ("pandas.json", '{"y_true":{"0":1,"1":0},"y_score":{"0":0.9,"1":0.2}}'),
        ("shuffled.json", '{"y_true":{"a":1,"b":0},"y_score":{"b":0.2,"a":0.9}}'),
        ("split.json", '{"columns":["y_true","y_score"],"index":[0,1],"data":[[1,0.9],[0,0.2]]}'),
        ("rounded.csv", "y_true,y_score / 1,1.000 / 0,0"),
        ("000000_0", "y_true\x01y_score\x01a / 1\x010.9\x01\\N / 0\x010.2\x01b / \\N\x011\x01c"),
        ("columns.json", '{ / "y_true": [1, 0], / "y_score": [0.9, 0.2] / }'),
    ],
    ids=lambda value: value[:20],
)
def test_what_other_programs_write(evaluate, name, text):
    report = evaluate(lines(text), name).report()
    assert report.select("tp", "fp", "fn", "tn").row(0) == (1, 0, 0, 1)


def test_nan_inside_json_text_stays(evaluate):
    model = evaluate('{"y_true":1,"y_score":NaN,"key":"a: NaN, \\"NaN"}\n', "rows.jsonl")
    assert model.report(by="key").select("key", "n_unscored").row(0) == ('a: NaN, "NaN', 1)


def test_an_unused_column_is_never_decoded(evaluate):
    content = "key,y_true,y_score,note\né,1,0.9,".encode() + b"a\n" + b"b,0,0.1,a\n" * 200_000
    report = evaluate(content + b"b,0,0.1,\xff\n").report(by="key")
    assert report.select("key", "n").rows() == [("b", 200_001), ("é", 1)]


def test_a_late_byte_of_windows_1252(evaluate):
    content = b"key,y_true,y_score\n" + b"b,0,0.1\n" * 200_000 + b"\xe9,1,0.9\n"
    assert evaluate(content).report(by="key")["key"].to_list() == ["b", "é"]


def test_a_wrong_name_is_matched_among_the_columns_that_were_not_read(evaluate):
    with pytest.raises(clframe.SchemaError, match="Did you mean 'shop'"):
        evaluate(CLEAN).report(by="shopp")


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.parquet", "rows.xlsx", "rows.jsonl"])
def test_a_corrupt_file_is_named(evaluate, name):
    with pytest.raises(DataError, match=f"{name} cannot be read"):
        evaluate(gzip.compress(CLEAN.encode())[:30], name).report()


@pytest.mark.parametrize("name", ["rows.pq", "rows.parquet.gz", "rows.feather", "rows.arrow"])
def test_other_names_and_formats(tmp_path, name):
    path = tmp_path / name
    if name == "rows.arrow":
        ROWS.write_ipc_stream(path)
    elif name == "rows.feather":
        ROWS.to_pandas().to_feather(path)
    else:
        ROWS.write_parquet(path)
    assert_same(
        clframe.evaluate(path).report(by="shop").lazy().collect(), ROWS.clf.report(by="shop")
    )
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert_same(clframe.evaluate(path).report().lazy().collect(), ROWS.clf.report())


@pytest.mark.parametrize("suffix", ["parquet", "csv", "json"])
def test_a_folder_as_spark_writes_it(tmp_path, suffix):
    write = getattr(pl.DataFrame, {"json": "write_ndjson"}.get(suffix, f"write_{suffix}"))
    rows = ROWS.with_columns(day=pl.Series([1, 1, None, 2]), place=pl.lit("a/b"))
    for (day,), part in rows.group_by("day"):
        folder = tmp_path / f"day={day or '__HIVE_DEFAULT_PARTITION__'}" / "place=a%2Fb"
        folder.mkdir(parents=True)
        write(part.drop("day", "place"), folder / f"part-0.{suffix}")
        write(ROWS.clear(), folder / f"part-1.{suffix}")
        (folder / f"part-2.{suffix}").touch()
        (folder / f".part-0.{suffix}.crc").write_bytes(b"crc")
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "*" / "*" / f"*.{suffix}"):
        report = clframe.evaluate(path).report(by=["day", "place"]).lazy().collect()
        assert_same(report, rows.clf.report(by=["day", "place"]))


def test_a_folder_as_pandas_writes_it(tmp_path):
    ROWS.to_pandas().to_parquet(tmp_path / "rows", partition_cols=["région", "y_true"])
    report = clframe.evaluate(tmp_path / "rows").report(by="région").collect()
    assert_same(report, ROWS.clf.report(by="région"))


def test_parts_in_two_widths_keep_their_scores(tmp_path):
    pd.DataFrame({"y_true": [1], "y_score": [0.7]}).astype("float32").to_parquet(tmp_path / "a.pq")
    pl.DataFrame({"y_true": [1], "y_score": [0.7 - 1e-12]}).write_parquet(tmp_path / "b.pq")
    report = clframe.evaluate(tmp_path).report(threshold=0.7).collect()
    assert report.select("tp", "fn").row(0) == (1, 1)


def test_a_delta_table_is_not_read_as_its_files(tmp_path):
    ROWS.write_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(clframe.SchemaError, match="Delta Lake"):
        clframe.evaluate(tmp_path)


def test_a_policy_and_an_expression_name_columns_too(evaluate):
    policy = pl.DataFrame({"région": ["Zürich", "Genève"], "threshold": [0.1, 0.2]})
    options = {"threshold": policy, "y_score": pl.col("y_score") / 2}
    assert_same(evaluate(CLEAN).report(**options), ROWS.clf.report(**options))


def test_a_late_value_decides_the_type_of_its_whole_column(evaluate):
    model = evaluate("key,y_true,y_score\n" + "1,0,0.25\n" * 400_000 + "1.50,1,90%\n")
    assert model.report(by="key").select("key", "tp", "tn").rows() == [
        ("1", 0, 400_000),
        ("1.50", 1, 0),
    ]


def test_damaged_utf8_is_not_read_as_another_encoding(evaluate):
    model = evaluate(b"y_true,y_score,g,note\n1,0.4,Z\xc3\xbcrich,a\n0,0.1,Bern,caf\xc3\n")
    assert model.report(by="g")["g"].to_list() == ["Bern", "Zürich"]
    with pytest.raises(DataError, match="is UTF-8, but not in line 3"):
        model.report(by=["g", "note"])


def test_a_broken_line_of_json_is_named(evaluate):
    with pytest.raises(DataError, match="line 2 is no JSON"):
        evaluate('{"y_true":1,"y_score":0.9}\n{"y_true":0,"y_sc\n', "rows.jsonl").report()


def test_a_glob_passes_over_what_a_folder_does(tmp_path):
    (tmp_path / "_temporary").mkdir()
    for folder in (tmp_path, tmp_path / "_temporary"):
        ROWS.write_csv(folder / "part.csv")
    assert clframe.evaluate(tmp_path / "**" / "*.csv").report()["n"].item() == len(ROWS)
