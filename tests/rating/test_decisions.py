"""The newest decision stands in any order of imports, and an import can be taken back."""

from itertools import permutations

import pytest

from sparsetext import InputError
from sparsetext.rating import exports
from sparsetext.rating.decisions import set_taken_back
from tests.rating.made_up import counted, joined, leave_out, take, work
from tests.rating.running import words_on

ANSWERS = "item,rater,answer\n{0},WHO,5\n"
OF_A_RATER = "Participant id,Status,Reviewed at\nWHO,%s,%s\n"
OF_AN_ANSWER = "WorkerId,AssignmentStatus,Input.item,Answer.rating,ApprovalTime,RejectionTime\nWHO,%s,{0},%s,%s,%s\n"


def take_back(assigner, number, is_taken_back=True):
    """The first import is number 0."""
    with assigner.changing() as database:
        set_taken_back(database, database.imports()[::-1][number].id, is_taken_back)


@pytest.mark.parametrize(
    ("files", "answers"),
    [
        ([OF_A_RATER % ("REJECTED", ""), OF_A_RATER % ("AWAITING REVIEW", "")], []),
        (["rater,left_out\nWHO,1\n", "rater,left_out\nWHO,0\n"], []),
        ([OF_A_RATER % ("REJECTED", ""), OF_A_RATER % ("APPROVED", "")], ["5"]),
        ([OF_A_RATER % ("REJECTED", "2026-03-02T10:00:00.5Z"), OF_A_RATER % ("APPROVED", "2026-03-01T10:00:00Z")], []),
        ([OF_A_RATER % ("REJECTED", "2026-03-02T10:00:00Z"), OF_A_RATER % ("APPROVED", "2026-03-03T10:00Z")], ["5"]),
        ([OF_AN_ANSWER % ("Rejected", "", "", "")], []),
        ([OF_AN_ANSWER % ("Rejected", 5, "", ""), OF_AN_ANSWER % ("Approved", 5, "", "")], ["5"]),
        ([OF_AN_ANSWER % ("Rejected", 1, "", "")], ["5"]),  # and then done again
        (
            [
                OF_AN_ANSWER % ("Approved", 5, "2026-03-01 10:00:00 UTC", ""),
                OF_AN_ANSWER % ("Rejected", 5, "", "2026-03-02 10:00:00 UTC"),
            ],
            [],
        ),
    ],
)
def test_every_order_of_imports_gives_the_same(assigner, files, answers):
    for number, order in enumerate(permutations([ANSWERS, *files])):
        for file in order:
            take(assigner, file.replace("WHO", f"w{number}"))
        assert [answer for id, answer in counted(assigner) if id == f"w{number}"] == answers


def test_someone_who_was_rejected_and_never_rated_is_no_rater(assigner):
    assert "have not rated here" in take(assigner, OF_A_RATER % ("RETURNED", ""))
    assert not assigner.database.snapshot().raters
    assert "Left out, as the platform says: WHO." in take(assigner, ANSWERS)


@pytest.mark.parametrize("is_back_by_the_owner", [True, False])
def test_no_older_file_undoes_a_newer_decision(assigner, is_back_by_the_owner):
    take(assigner, ANSWERS)
    rejection = OF_A_RATER % ("REJECTED", "")
    take(assigner, rejection)
    if is_back_by_the_owner:
        leave_out(assigner, "WHO")
    stored = assigner.database.snapshot()
    older = exports.ratings_sheet(assigner.database, assigner.items), exports.raters_sheet(stored, assigner.items)
    if is_back_by_the_owner:
        leave_out(assigner, "WHO", False)
    else:
        take(assigner, OF_A_RATER % ("APPROVED", ""))
    for file in *older, rejection:
        assert "Still counted" in take(assigner, file)
        assert counted(assigner) == [("WHO", "5")]


@pytest.mark.parametrize(("time", "count"), [("2001-01-01T00:00Z", 1), ("2999-01-01T00:00Z", 0), ("", 0)])
def test_a_rejection_that_is_newer_than_the_owners_decision_stands(assigner, time, count):
    take(assigner, ANSWERS)
    leave_out(assigner, "WHO", False)
    take(assigner, OF_A_RATER % ("REJECTED", time))
    assert len(counted(assigner)) == count


def test_an_import_is_taken_back_and_other_files_and_our_pages_keep_theirs(assigner):
    (on_our_pages,) = work(assigner, rater := joined(assigner, "here"), 1)
    waiting = assigner.due(rater)
    lines = f"{{0}},w,1,\n{{1}},w,2,\n{on_our_pages.item},here,3,rejected\n{waiting.item},here,6,\n"
    take(assigner, "item,rater,answer,status\n" + lines)
    take(assigner, "item,rater,answer\n{1},w,2\n")
    assert counted(assigner) == [("here", "6"), ("w", "1"), ("w", "2")]
    with pytest.raises(InputError, match="take it back first"):
        take(assigner, corrected := "item,rater,answer\n{0},w,5\n")
    take_back(assigner, 0)
    assert (counted(assigner), assigner.counts.total()) == ([("here", "3"), ("w", "2")], 2)
    assert assigner.due(rater) == waiting
    take(assigner, corrected)
    assert counted(assigner) == [("here", "3"), ("w", "2"), ("w", "5")]
    take_back(assigner, 2)
    take_back(assigner, 0, False)
    assert counted(assigner) == [("here", "6"), ("w", "1"), ("w", "2")]


def test_a_rater_goes_on_after_their_imported_answers_were_taken_back(assigner):
    take(assigner, "item,rater,answer\n{0},w,1\n{1},w,2\n")
    work(assigner, rater := assigner.database.worker("w"), 2)
    take_back(assigner, 0)
    work(assigner, rater, 2)
    assert assigner.progress(rater).answered == 4


def test_the_owners_page_confirms_new_raters_and_takes_an_import_back(site):
    line = f"item,rater,answer\n{site.sheet('items')[0]['item']},WHO,4\n"
    site.upload(line.replace("WHO", "Łukasz"), "first.csv")
    asked = site.upload(line)
    assert (asked.status_code, 'name="others"' in asked.text) == (400, True)
    assert "New raters: WHO." in site.upload(line, others=1).text
    assert "went from 2 to 1" in words_on(site.take_back("first.csv"))
    assert [row["rater"] for row in site.sheet("raters")] == ["WHO"]
