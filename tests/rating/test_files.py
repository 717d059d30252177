"""Files out to a platform or a spreadsheet, and back in."""

import csv
import html
import io
import json
import random
import re
import unicodedata

import pytest

from sparsetext import InputError
from sparsetext.common.spreadsheets import as_csv, as_upload_csv, unguarded
from sparsetext.rating import exports
from sparsetext.rating.database import Rater, Session, new_rater
from tests.rating.made_up import counted, items_of, joined, take, work
from tests.rating.running import rows_of, words_on


def as_table(rows):
    csv.writer(out := io.StringIO()).writerows(rows)
    return out.getvalue().encode()


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        ("item,rater,answer\n{0},w,5\n{1},w,6\n", "utf-8"),
        ("\ufeffMy batch\r\n\r\nItem;Worker ID;Rating\r\n{0};w;5,0\r\n;;\r\n{1};w; very typical\r\n", "utf-8"),
        ("RATER\tITEM\tANSWER\tnote\rw\t{0}\t5 - Typical\té\rw\t{1}\t6.0\t\rw\t{2}\t\t\r", "utf-16"),
        (
            '"WorkerId","AssignmentStatus","Input.item","Input.text","Answer.rating","Approve","Reject"\n'
            '"w","Approved","{0}","é,\nb","5"\n"w","Submitted","{1}","c","6"\n'
            '"w","Rejected","{2}","d","1"\n"w","Submitted","{3}","d","1","","Careless"\n',
            "cp1252",
        ),
        ("WorkerId,Input.item,Answer.rating.label\nw,{0},Typical\nw,{1},6 - Very Typical\n", "utf-8"),
        ("WorkerId,Input.item,Answer.rating.5,Answer.rating.6\nw,{0},true,false\nw,{1},FALSE,TRUE\n", "utf-8"),
        ("Participant id,Status,item,answer\nw,AWAITING REVIEW,{0},5\nw,APPROVED,{1},6\nx,RETURNED,{0},1\n", "utf-8"),
        ("Participant id,Status,item,answer\nw,,{0},5\nw,,{1},6\nx,REJECTED,{0},junk\ny,TIMED-OUT,{0},1\n", "utf-8"),
        ("Worker Id,Assignment Status,item,answer\nw,Approved,{0},\uff15\nw,,{1},6\nx,Rejected,{0},1\n", "utf-8"),
    ],
    ids=["clean", "spreadsheet", "tabs", "batch", "labels", "buttons", "returned", "rejected", "in words"],
)
def test_ratings_come_in_as_people_and_platforms_save_them_and_only_once(assigner, form, encoding):
    assert take(assigner, form, encoding).startswith("Added 2 ")
    assert take(assigner, form, encoding).startswith("Added 0 ")
    assert counted(assigner) == [("w", "5"), ("w", "6")]


@pytest.mark.parametrize(
    ("packed", "answers"),
    [
        ([{"rating": "5", "comment": "fine"}], ["5"]),
        ([{"category": {"label": "Typical"}}], ["5"]),
        ([{"rating": {"4": False, "5": True}}], ["5"]),
        ([{"rating": {"4": False, "5": False}}], []),
        ([{}], []),
    ],
)
def test_answers_that_a_platform_packs_as_json(assigner, packed, answers):
    header = "WorkerId", "Input.item", "Answer.taskAnswers"
    take(assigner, as_table([header, ["w", assigner.wanted[0].id, json.dumps(packed)]]))
    assert counted(assigner) == [("w", answer) for answer in answers]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("{1},w,7,", "line 3: '7' is no answer"),
        ("{1},w,2 - Typical,", "no answer"),
        ("{1},w,4.5,", "no answer"),
        ("{1},w,a,", "no answer"),
        ("{1},w,3,4", "differ"),
        ("{1},,3,", "its rater"),
        (",w,3,", "its item"),
        ("{0},w,4,", "already given"),
        ("t000,w,4,", "no item"),
        ("{1},4.40012E+11,4,", "shortened the id"),
    ],
)
def test_a_file_with_a_bad_line_adds_nothing(assigner, last, message):
    with pytest.raises(InputError, match=f"crowd.csv.*{message}"):
        take(assigner, f"item,rater,answer,rating\n{{0}},w,3,\n{last}\n")
    assert not assigner.database.raters() and not assigner.database.imports()


@pytest.mark.parametrize(
    ("first", "second", "seconds"),
    [
        ("1,200", "3,5", [1.2, 3.5]),
        ("1.200", "7.125", [1.2, 7.125]),
        ("1,200", "7", None),
        ("1.200", "7", None),
        ("1.200", "3,5", None),
        ("1,200", "", None),
    ],
)
def test_seconds_with_three_digits_after_a_mark_are_read_by_their_column_or_refused(assigner, first, second, seconds):
    form = f"item;rater;answer;seconds\n{{0}};w;3;{first}\n{{1}};w;3;{second}\n"
    if seconds:
        take(assigner, form)
        assert [each.seconds for each in assigner.database.snapshot().ratings()] == seconds
    else:
        with pytest.raises(InputError, match=r"line 2: .* can be 1200 or 1\.2"):
            take(assigner, form)


@pytest.mark.parametrize(
    ("id", "saved"), [("Łukasz", "?ukasz"), ("Łukasz", "Lukasz"), ("1-2", "2-Jan"), ("MAR1", "46082"), ("2-Jan", "1-2")]
)
def test_new_raters_are_named_first_where_a_spreadsheet_may_have_changed_an_id(assigner, id, saved):
    assert f"New raters: {id}, v." in take(assigner, f"item,rater,answer\n{{0}},{id},3\n{{0}},v,4\n")
    answers = f"item,rater,answer\n{{0}},{saved},3\n{{0}},v,4\n"
    for form in answers, f"rater,status\n{saved},rejected\n":
        with pytest.raises(InputError, match=f"new: {re.escape(saved)}[.].*change: {id}[.]"):
            take(assigner, form)
    assert len(counted(assigner)) == 2
    assert take(assigner, answers, are_new_confirmed=True).startswith("Added 1 ")


def test_imported_answers_go_to_the_rater_who_typed_that_id(assigner):
    with assigner.changing() as database:
        database.put_rater(rater := new_rater("", "A1 Worker"))
    (given,) = work(assigner, rater, 1)
    assert take(assigner, f"item,rater,answer\n{given.item},a1 worker,3\n").startswith("Added 0 ")


def test_an_answer_under_an_unknown_name_is_named(assigner):
    with pytest.raises(InputError, match=r"none of 'answer\.score' is an answer"):
        take(assigner, "WorkerId,Input.item,Answer.score\nw,{0},5\n")


def test_work_that_is_rejected_later_stops_counting_until_it_is_approved(assigner):
    batch = "WorkerId,AssignmentStatus,Input.item,Answer.rating\nv,Submitted,{0},4\nw,STATUS,{0},5\nw,STATUS,{1},6\n"
    for status, total in ("Submitted", 3), ("Rejected", 1), ("Submitted", 1), ("Approved", 3):
        take(assigner, batch.replace("STATUS", status))
        assert len(counted(assigner)) == assigner.counts.total() == total


def test_a_platforms_list_of_workers_rejects_those_who_rated_by_link(assigner):
    for rater in new_rater("p1"), new_rater("p2"), Rater("r0123456789a", name="P3"):
        with assigner.changing() as database:
            database.put_rater(rater)
        work(assigner, rater, 1)
    told = take(assigner, "Participant id,Status,Age\np1,APPROVED,30\np2,REJECTED,30\np3,RETURNED,\np4,RETURNED,\n")
    assert (counted(assigner), "platform says: p2, r0123456789a." in told) == ([("p1", "3")], True)
    take(assigner, "WorkerId,AssignmentStatus,Answer.surveycode\np2,Approved,A1\n")
    assert counted(assigner) == [("p1", "3"), ("p2", "3")]


def test_our_own_export_comes_back_from_a_spreadsheet_with_no_duplicates(assigner):
    saved = {"001": "1", "440012345678": "4.40012E+11", "Dana": "dana", "12345678901234567": "12345678901234500"}
    saved["Zo\u00eb"] = "Zoe\u0308"
    for id in *saved, "'=x":
        work(assigner, joined(assigner, id), 2)
    header, *rows = rows_of(exports.ratings_sheet(assigner.database, assigner.items))
    before = counted(assigner)
    assert take(assigner, as_table([header, *([saved.get(id, id), *rest] for id, *rest in rows)])) == (
        "Added 0 answers. Lines already here: 12."
    )
    assert counted(assigner) == before


def test_in_our_own_export_the_newer_answer_stands_and_left_out_is_honoured_or_named(assigner):
    (first,), _ = (work(assigner, joined(assigner, id), 1) for id in "vw")
    export = exports.ratings_sheet(assigner.database, assigner.items)
    assigner.answer(Session(1, "token", assigner.database.worker("v")), first, "6")
    told = take(assigner, export.replace(b"w,,0", b"w,,1"))
    assert ("newest answer" in told, "Left out, as the file says: w." in told) == (True, True)
    assert "Still left out" in take(assigner, export)
    assert counted(assigner) == [("v", "6")]


def test_items_are_safe_in_a_spreadsheet_and_fit_to_upload():
    context, text = "=A\nlist:", "- one <b>$5 & 🙂"
    items = items_of([(context, text)], x=[text]).of("typicality", 1)
    table, html_table = (exports.item_table(items, "typicality", spell) for spell in (str, exports.as_html))
    sheets = as_csv(*table), as_upload_csv(*table), as_upload_csv(*html_table)
    guarded, plain, as_html = (rows_of(sheet)[1][1:] for sheet in sheets)
    assert (guarded, plain) == ([f"'{context}", f"'{text}"], [f"\N{WORD JOINER}{context}", f"\N{WORD JOINER}{text}"])
    assert [html.unescape(cell.replace("<br>", "\n")) for cell in as_html] == [context, text]
    assert sheets[2].isascii() and not set("<$=-") & set(as_html[1])
    assert all(sheet.startswith(b"item,context,text\r\n") for sheet in sheets[1:])


def formulas_in(content):
    """A spreadsheet splits at its own locale's separator, whatever the file's is."""
    text = content.decode("utf-8-sig")
    rows = (row for separator in ",;\t" for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator))
    starts = ((cell, unicodedata.normalize("NFKC", cell).lstrip()[:1]) for row in rows for cell in row)
    return [cell for cell, start in starts if start in set("=+-@")]


def test_no_text_starts_a_formula_at_any_separator():
    draw = random.Random(0)
    texts = ["".join(draw.choices("=+-@\uff1d;,\t\r\n \"'a", k=draw.randint(1, 6))) for _ in range(3000)]
    rows = [["id", text] for text in texts]
    assert formulas_in(as_table(rows))
    sheet, upload = as_csv(["a", "b"], rows), as_upload_csv(["a", "b"], rows)
    html_upload = as_upload_csv(["a", "b"], [["id", exports.as_html(text)] for text in texts])
    assert formulas_in(sheet) == formulas_in(upload) == formulas_in(html_upload) == []
    assert [unguarded(cell) for _, cell in rows_of(sheet)[1:]] == texts
    assert [cell.replace("\N{WORD JOINER}", "") for _, cell in rows_of(upload)[1:]] == texts


def test_the_owners_page_gives_and_takes_files(site):
    site.work(site.start("=cmd|x"), 20)
    rows = site.sheet()
    assert {row["name"] for row in rows} == {"'=cmd|x"}
    assert any(row["text_a"].startswith("'=") for row in rows)
    assert not [
        name for name in ("ratings", "raters", "items", "upload", "upload-html") if formulas_in(site.file(name))
    ]
    assert all("Added 0 answers" in site.upload(site.file(name)).text for name in ("ratings", "raters"))
    line = f"item,rater,answer\n{site.sheet('upload')[0]['item']},é,4\n"
    for refused, cause in (site.upload(line.encode("cp1252")), "not UTF-8"), (site.upload(line, "a.xlsx"), "as CSV"):
        assert (refused.status_code, cause in words_on(refused), site.sheet()) == (400, True, rows)
    assert "Added 1 answer." in site.upload(line.encode("cp1252"), encoding="cp1252").text
