"""Tables, workbooks and libsvm files, in the forms that people save them in."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest

from distnet.data import SOURCES
from distnet.data.files import from_files, read_inputs
from distnet.data.files import text as text_files
from distnet.errors import Refused

TOWNS = ["Zürich", "New York", "Oslo"]
ROWS = [f"{1000.5 + row},{-row},{TOWNS[row % 3]},{['café', 'inn'][row % 2]}" for row in range(12)]
HEADER = "area,depth,town,label"
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
# The towns in alphabetical order are New York, Oslo and Zürich.
INPUTS = [[1000.5 + row, -row, *np.eye(3)[(row + 2) % 3]] for row in range(12)]
FRAME = pd.read_csv(io.StringIO(CLEAN))
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def save(here):
    def write(content, name="t.csv"):
        (here / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def whole(save, stacked):
    """The inputs and labels of all rows, by what is learned from the same file."""

    def read(content, name="t.csv", **keys):
        known = from_files(path=save(content, name), **keys).description
        split = from_files(known, path=name, **keys | {"val": 1.0}).val
        return stacked(split.inputs).tolist(), split.labels.tolist(), known.class_names

    return read


def each_line(change):
    return "".join(f"{change(row, line)}\n" for row, line in enumerate(CLEAN.splitlines()))


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("\n10", "\n1.0"),
    "currency": each_line(lambda _, x: f'"$1,{x[1:6]}"{x[6:]}' if x[0] == "1" else x),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace("New York", '"New York"').replace(",", "   "),
    "header as a comment": "# notes\n# "
    + CLEAN.replace("New York", '"New York"').replace(",", " "),
    "spaces after commas": CLEAN.replace(",", " , "),
    "declared separator": "sep=;\n" + EUROPEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Inns, cafés and so on\nExported:,2024-01-31,,\n\n" + CLEAN,
    "comments": each_line(lambda _, line: f"# a remark\n{line}"),
    "units": CLEAN.replace("label\n", "label\nm2,cm,,\n"),
    "no units": CLEAN.replace("label\n", "label\n-,-,,\n"),
    "header again": each_line(lambda row, line: f"{HEADER}\n{line}" if row == 5 else line),
    "totals": CLEAN + "Total,-66,,\n\nSource: the register\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "index of pandas": each_line(lambda row, line: f"{row - 1 if row else ''},{line}"),
    "row names of R": each_line(lambda row, line: f'"{row}",{line}' if row else line),
    "identifiers": each_line(lambda row, x: f"{x},{row},n{row}" if row else f"{x},UserId,name"),
    "no header": "\n".join(ROWS),
    "other spellings": CLEAN.replace("Oslo", "OSLO ", 1).replace("inn", "Inn.", 1),
    "other minus": CLEAN.replace("-", "−"),
    "two header rows": "Place,,,Kind\n" + CLEAN,
    "row counter": each_line(lambda row, line: f"{row + 500 if row else 'n'},{line}"),
    "rows without labels": CLEAN.replace("inn\n", "inn\n5,5,Rome,\n6,6,Rome,NA\n", 1),
    "JSON Lines": FRAME.to_json(orient="records", lines=True).replace("\n", "\n\n", 1),
    "JSON array": FRAME.to_json(orient="records", indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_table_makes_no_difference(form, whole):
    keys = {"labels": 4} if form == "no header" else {}
    assert whole(FORMS[form], **keys) == (INPUTS, [0, 1] * 6, ("café", "inn"))


def test_compressed_tables_and_other_scripts_are_read(whole):
    content = gzip.compress(CLEAN.replace("café", "炬帛浩扳").encode())
    assert whole(content, "t.CSV.gz") == (INPUTS, [1, 0] * 6, ("inn", "炬帛浩扳"))
    content = CLEAN.replace("café", "кафе").replace("ü", "u").encode("cp1251")
    assert whole(content, encoding="cp1251")[2] == ("inn", "кафе")


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1251", ("кошка", "собака")),
        ("shift_jis", ("いぬ", "ねこ")),
        ("cp1252", ("crème", "naïve")),
        ("utf-8", ("94 µm ㎡", "ÀÉÎ ±°²")),
    ],
)
def test_the_encoding_is_found(encoding, classes, whole):
    content = "a,label\n" + f"1,{classes[0]}\n2,{classes[1]}\n" * 6
    assert whole(content.encode(encoding))[2] == classes


def test_a_few_kanji_are_not_taken_for_korean(whole):
    content = "重さ,長さ,都市,class\n" + "1.332,6.4,大阪,犬\n1.476,4.6,東京,猫\n" * 30
    assert whole(content.encode("shift_jis"))[2] == ("犬", "猫")


def test_parquet_is_read_with_its_types(whole, save):
    frame = FRAME.astype({"depth": "Int8", "town": "category"})
    assert whole(frame.to_parquet(), "t.parquet") == whole(CLEAN)
    frame = pd.DataFrame({"a": [1, None] * 3, "label": [["x", "y"], ["y"], []] * 2})
    assert whole(frame.to_parquet(), "t.parquet")[1:] == ([[1, 1], [0, 1], [0, 0]] * 2, ("x", "y"))


def test_a_workbook_is_read_from_its_one_table_or_the_sheet_that_is_named(whole, all_samples):
    def workbook(**sheets):
        with pd.ExcelWriter(content := io.BytesIO()) as writer:
            pd.DataFrame({"Notes": ["Counted in May"] * 20}).to_excel(writer, index=False)
            for name, frame in sheets.items():
                frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
                writer.sheets[name]["B1"] = "Inns and cafés"
        return content.getvalue()

    assert whole(workbook(inns=FRAME), "t.xlsx") == (INPUTS, [0, 1] * 6, ("café", "inn"))
    assert all_samples(".").inputs.place(0) == "./t.xlsx row 4"
    with pytest.raises(Refused, match=r"several tables.* old, new. Set data.sheet"):
        whole(workbook(old=FRAME, new=FRAME[:6]), "t.xlsx")
    known = from_files(path="t.xlsx", sheet="new").description
    assert len(read_inputs(["t.xlsx"], known)) == 6


@pytest.mark.parametrize("top", ["id,ticket,cabin,label\n", "Guests\n\n,ticket,cabin,label\n", ""])
@pytest.mark.parametrize("early", ["PC 17", "NA"])
def test_no_row_is_lost_to_early_words_and_gaps(top, early, save):
    tickets = [early if row < 3 or row % 9 == 0 else 700 + row for row in range(40)]
    rows = [f"{n},{x},{'C' * (n % 2)},{'ab'[n % 2]}" for n, x in enumerate(tickets)]
    keys = {"labels": "label", "categories": "ticket"} if top else {"labels": 4, "categories": 2}
    data = from_files(path=save(top + "\n".join(rows)), **keys)
    assert (len(data.train) + len(data.val), data.class_names) == (40, ("a", "b"))


def test_a_header_is_found_above_a_gap_in_the_only_numbers(whole):
    content = "kind,size,note\nfox,,\nhare,NA,old\n" + "fox,1,new\nhare,2,old\n" * 4
    assert whole(content, labels="kind")[1] == [0, 1] * 5


@pytest.mark.parametrize(
    ("codes", "keys", "classes"),
    [
        (["2.1", "2.10", "2.0"], {"target": "class"}, ("2.0", "2.1", "2.10")),
        (["2.1", "2.10", "2.0"], {"categories": "label"}, ("2.0", "2.1", "2.10")),
        (["V58", "2.1", "2.10"], {}, ("2.1", "2.10", "V58")),
        (["007", "7", "12"], {}, ("007", "7", "12")),
        (["1", "1.0", "2"], {"target": "class"}, ("1", "2")),
        (["EU", "NA", "AS"], {}, ("AS", "EU", "NA")),
    ],
)
def test_class_codes_stay_as_typed(codes, keys, classes, save):
    path = save("a,label\n" + "".join(f"{row % 5},{codes[row % 3]}\n" for row in range(18)))
    known = from_files(path=path, **keys).description
    assert known.class_names == classes
    later = from_files(known, path=save(f"a,label\n1,{codes[2]}\n", "new.csv"), val=1.0)
    assert classes[later.val.labels[0]] == codes[2]


def test_a_word_that_keeps_coming_among_a_few_numbers_is_a_category(whole):
    assert whole("children,label\n" + "0,a\n1,b\n3+,a\n" * 6)[0][:3] == np.eye(3).tolist()


def test_codes_among_the_inputs_stay_apart(whole):
    inputs = whole("a,label\n" + "2.1,0\n2.10,1\n" * 3, categories="a")[0]
    assert inputs[:2] == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("labels", "gap"), [("y", ""), (["y", "z"], "NA")])
def test_rows_without_a_label_are_skipped_and_counted(labels, gap, save, caplog):
    rows = [f"{row % 3},{gap if row % 4 == 1 else row / 7},0.5" for row in range(12)]
    data = from_files(path=save("\n".join(["a,y,z", *rows])), labels=labels)
    used = from_files(data.description, path="t.csv", val=1.0).val
    assert (len(used), used.inputs.place(1)) == (9, "t.csv row 4")
    assert "without a label: 3, from t.csv row 3" in caplog.text


def test_a_row_counter_is_an_input_only_on_request(save):
    order = np.random.default_rng(0).permutation(30)
    path = save("".join(f"{n + 1},{n % 12},{n * n},{'ab'[n // 15]}\n" for n in order))
    recipe = from_files(path=path).description.recipe
    assert (recipe["shape"], recipe["left_out"]) == ([2], {"1": "a row counter"})
    assert from_files(path=path, inputs=["1", "2", "3"]).shape == (3,)


def visits(*more):
    """Twenty patients of five rows each. The first input is the patient's number, and a half."""
    header = ",".join(["a", "patient_id", *(name for name, _ in more), "label"])
    rows = [
        ",".join(map(str, [n % 20 + 0.5, f"P{n % 20}", *(of(n) for _, of in more), n // 7 % 2]))
        for n in range(100)
    ]
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    "more",
    [[], [("visitId", lambda n: n % 40)], [("doctor_id", lambda n: n % 7)]],
    ids=["alone", "nested", "crossed"],
)
def test_a_repeating_id_keeps_its_rows_in_one_part(more, save, stacked):
    data = from_files(path=save(visits(*more)), val=0.2)
    train, val = ({*stacked(part.inputs)[:, 0]} for part in (data.train, data.val))
    assert (train & val, data.shape) == (set(), (1 + len(more),))
    again = from_files(data.description, path="t.csv", val=0.2)
    np.testing.assert_array_equal(stacked(again.val.inputs), stacked(data.val.inputs))


@pytest.mark.parametrize("name", ["patient_nbr", "pid", "MRN", "USUBJID", "Customer No.", "uuid"])
def test_the_usual_names_of_ids_make_groups(name, save):
    data = from_files(path=save(visits().replace("patient_id", name)))
    assert (data.description.recipe["keys"]["groups"], data.shape) == (name, (1,))


@pytest.mark.parametrize("name", ["lipid", "fluid", "pt", "patient_age", "visit_number"])
def test_a_name_that_resembles_an_id_is_an_input(name, save):
    recipe = from_files(path=save(visits().replace("patient_id", name))).description.recipe
    assert recipe["features"][1]["name"] == name


def test_an_id_that_is_a_category_or_the_class_makes_no_groups(save):
    recipe = from_files(path=save(visits()), categories="patient_id").description.recipe
    assert (recipe["features"][1]["name"], recipe["keys"]["groups"]) == ("patient_id", None)
    rows = [f"{n / 3},{n % 6},{'abcdef'[n % 6]}" for n in range(60)]
    data = from_files(path=save("\n".join(["a,class_id,label", *rows])), ignore="class_id")
    assert sorted(data.val.labels) == list(range(6))


def test_only_amounts_are_standardised(save):
    val = save("a,rare,town,label\n1,0,Oslo,0\n", "v.csv")
    rows = [f"{'' if n == 3 else 4 * n},{int(n < 2)},{TOWNS[n % 3]},{n % 2}" for n in range(12)]
    data = from_files(path=save("\n".join(["a,rare,town,label", *rows])), val=val)
    assert (data.mean[1:].tolist(), data.std[1:].tolist()) == ([0] * 5, [1] * 5)
    np.testing.assert_allclose([data.mean[0], data.std[0]], [23, 13.48], atol=0.01)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "?", "NaN", "#N/A"])
def test_a_gap_gets_the_training_median_and_a_flag(gap, save, stacked):
    train = save(f"a,label\n1,0\n{gap},1\n2,0\n9,1\n")
    data = from_files(path=train, val=save(f"a,label\n100,1\n{gap},0\n", "v.csv"))
    assert stacked(data.train.inputs).tolist() == [[1, 0], [2, 1], [2, 0], [9, 0]]
    assert stacked(read_inputs(["v.csv"], data.description)).tolist() == [[100, 0], [2, 1]]


def test_keys_choose_the_columns(whole):
    inputs, labels, names = whole(CLEAN, inputs="Depth", labels=["area"])
    assert (inputs[2], labels[2], names) == ([-2], [1002.5], ("area",))
    assert whole(CLEAN, ignore=["t*", "area"])[0][2] == [-2]
    assert whole(CLEAN, labels=["depth", "area"], inputs="town")[1][2] == [-2, 1002.5]
    assert whole("a,label\n" + "7,0\n07,1\n8.0,1\n" * 3, categories="a")[0][:3] == [
        [1, 0],
        [1, 0],
        [0, 1],
    ]


def test_a_column_of_groups_or_parts_decides_the_validation_part(save):
    lines = [f"{row},{10**17 + row // 4},{row % 2}" for row in range(20)]
    data = from_files(
        path=save("\n".join(["a,patient,label", "", *lines])), groups="patient", val=0.2
    )
    assert len({data.val.inputs.read(row)[0] // 4 for row in range(4)}) == 1
    assert (len(data.val), data.shape) == (4, (1,))
    data = from_files(path=save("a,split,label\n1,train,0\n2,val,1\n3,Train,1\n4,test,0\n"))
    assert (len(data.train), data.val.inputs.place(0), len(data.val)) == (2, "t.csv row 3", 1)


def test_a_folder_with_a_test_file_that_has_no_labels_trains_on_the_rest(save, here):
    save(CLEAN, "train.csv")
    save(each_line(lambda _, line: line.rpartition(",")[0]), "test.csv")
    save("id,label\n1,inn\n", "sample_submission.csv")
    data = from_files(path=str(here))
    assert (len(data.train), len(data.val)) == (10, 2)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "\n".join(ROWS),
        "\n".join(row.rpartition(",")[0] for row in ROWS),
        each_line(lambda _, line: ",".join(["x", *line.upper().split(",")[2::-1]])),
    ],
    ids=["same", "other dialect", "no header", "no header or labels", "other columns"],
)
def test_prediction_finds_its_columns(content, save, stacked):
    known = from_files(path=save(CLEAN)).description
    assert stacked(read_inputs([save(content, "new.csv")], known)).tolist() == INPUTS


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        ("gain; 4; dB\n" * 300 + CLEAN, {"header": 301}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (CLEAN.encode("mac_roman"), {"encoding": "mac_roman"}),
        (CLEAN.replace("area,depth", "2019,2020"), {"header": True}),
    ],
    ids=["header", "separator", "encoding", "years"],
)
def test_later_files_are_read_as_the_training_file_was_or_in_their_own_way(
    content, keys, save, stacked
):
    known = from_files(path=save(content), **keys).description
    plain = ",".join(known.recipe["header"]) + CLEAN.removeprefix(HEADER)
    for path in ("t.csv", save(plain, "plain.csv")):
        assert stacked(read_inputs([path], known)).tolist() == INPUTS
        assert stacked(from_files(known, path=path, val=1.0).val.inputs).tolist() == INPUTS


COMMAS = "x;label\n" + "1,5;a\n2,25;b\n" * 3
POINTS = COMMAS.replace(",", ".").replace(";", ",")


@pytest.mark.parametrize(
    ("trained", "later", "value"),
    [
        (COMMAS, "x,label\n1.125,a\n", 1.125),
        (COMMAS, "x;label\n1,125;a\n", 1.125),
        (COMMAS, "x;label\n1.125;a\n", 1125),
        (POINTS, "x;label\n1,25;a\n", 1.25),
        (POINTS, "1,25;a\n", 1.25),
        (POINTS, 'x,label\n"1,125",a\n', 1125),
    ],
)
def test_the_decimal_mark_of_training_holds_only_with_its_separator(trained, later, value, save):
    data = from_files(path=save(trained), val=save(later, "new.csv"))
    scored = from_files(data.description, path="new.csv", val=1.0)
    for inputs in (data.val.inputs, scored.val.inputs, read_inputs(["new.csv"], data.description)):
        assert inputs.read(0).tolist() == [value]


@pytest.mark.parametrize("cell", ["1.125", "1,125"])
def test_a_single_column_has_either_decimal_mark(cell, save):
    known = from_files(path=save(COMMAS)).description
    assert read_inputs([save(f"x\n{cell}\n", "new.csv")], known).read(0).tolist() == [1.125]


@pytest.mark.parametrize("trained", [POINTS, COMMAS.replace(",", "")], ids=["points", "whole"])
def test_a_decimal_mark_that_training_does_not_settle_needs_the_key(trained, save):
    known = from_files(path=save(trained)).description
    with pytest.raises(Refused, match=r"1,125 could have .* Set data.decimal"):
        read_inputs([save("x;label\n1,125;a\n", "new.csv")], known)
    later = from_files(known, path="new.csv", val=1.0, decimal="comma")
    assert later.val.inputs.read(0).tolist() == [1.125]


def test_a_list_may_leave_out_extensions_and_later_lists_find_its_folder(save, save_image):
    for folder in ("images", "train"):
        for row in range(6):
            save_image(f"{folder}/00{row}.png", np.full((4, 4), row, np.uint8))
    path = save("id,label\n" + "".join(f"00{row},{row % 2}\n" for row in range(6)))
    known = from_files(path=path, folder="images").description
    assert read_inputs([save("id\n004\n", "new.csv")], known).place(0) == "images/004.png"
    # A test image may have the name of a training image.
    known = from_files(path=path, folder="train").description
    assert read_inputs([path], known).place(0) == "train/000.png"
    with pytest.raises(Refused, match=r"data\.folder"):
        read_inputs(["new.csv"], known)


def test_prediction_takes_one_row_with_an_unseen_category_but_no_missing_column(save):
    known = from_files(path=save(CLEAN)).description
    samples = read_inputs([save("town,area,depth\nRome,,3\n", "new.csv")], known)
    fill = known.recipe["features"][0]["fill"]
    assert (samples.read(0).tolist(), samples.place(0)) == ([fill, 3, 0, 0, 0], "new.csv row 2")
    assert len(read_inputs([save("town,area,depth\nOslo,1,2\nOslo,,\n", "new.csv")], known)) == 2
    with pytest.raises(Refused, match=r"new.csv has no column depth.*Did you mean dept\?"):
        read_inputs([save("town,area,dept\nRome,1,3\n", "new.csv")], known)


def test_a_model_without_a_recipe_takes_a_row_of_pixels(save, stacked):
    digits = SOURCES["digits"]()
    np.savetxt("new.csv", digits.val.inputs[:3].reshape(3, -1), "%d", ",")
    samples = read_inputs(["new.csv"], digits.description)
    np.testing.assert_array_equal(stacked(samples), digits.val.inputs[:3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1003.5", "inf"), "t.csv row 5: area is 'inf', which is not finite"),
        ("Title\n\n" + CLEAN.replace("1003.5", "#DIV/0!"), r"row 7: area is '#DIV/0!'"),
        (CLEAN.replace(",-3,", ",3 m,"), "row 5: depth is '3 m'.*data.categories"),
        ("a,label\n1,\n2,NA\n", "has no labels in label"),
        ('{"a": 1, "label": 0}\n\n{"a": 2 "label": 1}\n', "t.csv row 3 as JSON"),
        (CLEAN.replace("-3,Zürich", "-3,Zürich,CH"), "row 5 has more cells"),
        (CLEAN + "1,2,Oslo,inn\n" * 300 + "1,2,Oslo,N,inn\n", "row 314 has more cells"),
        (CLEAN.replace("-9,Zürich", '-9,"Zürich'), "row 11 opens a quote"),
        (CLEAN.replace("depth", "area"), "two columns named area"),
        (CLEAN.replace("label", "kind"), "Set data.labels, as in data.labels=kind"),
        ("a;label\n1.234;0\n2.500;1\n", "1.234 could have .* Set data.decimal"),
        (HEADER, "no rows below it"),
        ("\n\n", "is empty"),
        (bytes(range(256)), "is not a table"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_a_bad_table_is_refused_with_its_row_and_the_way_out(content, message, save):
    with pytest.raises(Refused, match=message):
        from_files(path=save(content))


def test_keys_settle_what_is_unclear(whole):
    content = "a;label\n" + "1.234;0\n2.500;1\n" * 2
    assert whole(content, decimal="comma")[0][:2] == [[1234], [2500]]
    assert whole(content, decimal="point")[0][1] == [2.5]
    assert whole("a,label\n" + "1,EU\n2,NA\n" * 2, categories="label")[2] == ("EU", "NA")
    content = "2019:2020:2021\n" + "1:2:0\n3:4:1\n" * 2
    assert whole(content, separator=":", header=True, labels=2021)[0] == [[1, 2], [3, 4]] * 2


def test_the_header_may_lie_below_any_number_of_notes(save, whole):
    notes = "gain; 4; dB\n" * 300
    assert whole(notes + CLEAN, header=301) == whole(CLEAN)
    data = from_files(path=save(notes + CLEAN), header=301)
    assert read_inputs(["t.csv"], data.description).place(0) == "t.csv row 302"
    with pytest.raises(Refused, match=r"t.csv has nothing from row 14 on, which data.header"):
        from_files(path=save(CLEAN), header=14)


def test_text_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_BYTES", 500)
    for path in (save(CLEAN * 9), save(gzip.compress(CLEAN.encode() * 9), "t.csv.gz")):
        with pytest.raises(Refused, match="over the limit"):
            from_files(path=path)


SPARSE = "+1 1:0.5 3:2\n-1 2:1\n" * 3


@pytest.mark.parametrize(
    "content",
    [
        SPARSE,
        "\ufeff# made by hand\r\n\r\n" + SPARSE.replace("\n", " # note\r\n").replace(" ", "\t"),
        SPARSE.replace(" 1:", " 0:").replace(" 2:", " 1:").replace(" 3:", " 2:"),
        SPARSE.replace("+1", "1.0 qid:4"),
    ],
    ids=["clean", "edited", "counted from 0", "ranked"],
)
def test_libsvm_rows_are_dense_when_read(content, whole):
    assert whole(content, "a9a") == ([[0.5, 0, 2], [0, 1, 0]] * 3, [1, 0] * 3, ("-1", "1"))


def test_libsvm_has_several_labels_and_later_files_have_the_features_of_the_first(save, whole):
    assert whole("1,3 1:1\n3 2:1\n" * 3)[1:] == ([[1, 1], [0, 1]] * 3, ("1", "3"))
    known = from_files(path=save(SPARSE)).description
    samples = read_inputs([save("2:7\n\n0 1:1 9:5\n", "new.t")], known)
    assert [samples.read(row).tolist() for row in (0, 1)] == [[0, 7, 0], [1, 0, 0]]
    assert samples.place(1) == "new.t row 3"


@pytest.mark.parametrize("line", ["1 3:1 2:1", "1 1:x", "1 1:nan", "1 999999999:1", "2:1"])
def test_a_bad_libsvm_line_is_named(line, save):
    with pytest.raises(Refused, match=r"t.svm row 8\b"):
        from_files(path=save(f"{SPARSE}\n{line}\n{SPARSE}", "t.svm"))
