"""A rater's pages. An address holds a token of the rater's and a count, and nothing about a text.

A platform's id is no secret, so each browser that comes with it gets a token of its own. All of them go on with the
same work and reach the same code, but each shows only the answers that were given through it.
"""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Cookie, Form, HTTPException, Request, Response

from sparsetext.common.cache import digest
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Assignment, Rater
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, Task
from sparsetext.rating.pages import check_key, go_to, page

_HALF_A_YEAR = 180 * 24 * 3600
_ID_KEYS = "prolific_pid", "workerid"
_LONGEST_NAME = 100
# A placeholder that the platform did not fill in would make all its workers one rater. The last is an id of our own.
_NO_ID = re.compile(r".*[{}].*|r[0-9a-f]{11}", re.IGNORECASE)
_LABELS = {"a": "Text A", "b": "Text B", "tie": "Tie", **{str(step): name for step, name in enumerate(SCALE, 1)}}


def rater_pages(assigner: Assigner, invitation: str) -> APIRouter:
    """Handlers run on the event loop and do not wait, so one is done before the next begins."""
    pages, database = APIRouter(), assigner.database
    notices = dict[str, str]()  # by token, for its next page

    def known(token: str) -> Rater:
        if rater := database.rater_with(token):
            return rater
        raise HTTPException(404)

    def onward(rater: Rater, token: str) -> Response:
        assignment = assigner.due(rater) if rater.task == assigner.settings.task else None
        return go_to(f"/r/{token}/{assignment.position if assignment else 'end'}")

    def back_to_work(rater: Rater, token: str) -> Response:
        """One who has finished gets more only by asking."""
        is_done = any(finish.task == assigner.settings.task for finish in database.finishes(rater.id))
        return go_to(f"/r/{token}/end") if is_done else onward(rater, token)

    def landing(rater: Rater, token: str | None, ticket: str | None = None, has_id: bool = False) -> Response:
        """Their codes; and the instructions or, before any are read, that there is nothing to do."""
        progress = assigner.progress(rater)
        left = assigner.expected_total(progress) - progress.answered
        if progress.answered and not left:
            assigner.due(rater)  # which stores that they have finished
        return page(
            "welcome",
            task=assigner.settings.task,
            rater=rater,
            token=token,
            ticket=ticket,
            has_id=has_id,
            left=left,
            answered=progress.answered,
            finishes=database.finishes(rater.id),
            last=next((each for each in reversed(progress.shown) if token and each.token == token), None),
            notice=notices.pop(token or "", ""),
        )

    @pages.get("/join/{key}")
    async def welcome(request: Request, key: str, token: Annotated[str, Cookie(alias="rater")] = "") -> Response:
        check_key(key, invitation)
        id, here = _platform_id(request), database.rater_with(token)
        rater = (database.rater(id) or Rater(id)) if id else here or Rater("")
        return landing(rater, token if rater == here else None, secrets.token_hex(), bool(id))

    @pages.post("/join/{key}")
    async def join(
        request: Request,
        key: str,
        ticket: Annotated[str, Form(min_length=32)],
        name: Annotated[str, Form(max_length=_LONGEST_NAME)] = "",
        task: Annotated[Task | None, Form()] = None,
    ) -> Response:
        check_key(key, invitation)
        token = digest(ticket, id := _platform_id(request))[:32]  # so a double click makes one rater
        id = id or f"r{digest(token)[:11]}"
        rater = (database.rater(id) or Rater(id, name.strip()))._replace(task=task or assigner.settings.task)
        with database.transaction:
            database.put_rater(rater)
            database.add_token(token, rater.id)
        response = onward(rater, token)
        response.set_cookie("rater", token, _HALF_A_YEAR, path=request.url.path, httponly=True)
        return response

    @pages.get("/r/{token}")
    async def resume(token: str) -> Response:
        return back_to_work(known(token), token)

    @pages.get("/r/{token}/start/{task}")
    async def start(token: str, task: Task) -> Response:
        with database.transaction:
            database.put_rater(rater := known(token)._replace(task=task))
        return onward(rater, token)

    @pages.get("/r/{token}/help")
    @pages.get("/r/{token}/end")
    async def instructions_or_codes(token: str) -> Response:
        return landing(known(token), token)

    @pages.get("/r/{token}/{position:int}")
    async def question(token: str, position: int) -> Response:
        progress = assigner.progress(rater := known(token))
        assignment = _at(position, progress.assignments)
        own = [each for each in progress.shown if _is_open_to(token, each)]
        if assignment not in own or not rater.counts:
            return back_to_work(rater, token)
        item, index = database.item(assignment.item), own.index(assignment)
        texts = _check_texts(assignment) if assignment.expected else item.texts
        return page(
            "question",
            token=token,
            task=assignment.task,
            prompt=item.prompt,
            texts=texts[::-1] if assignment.swapped else texts,
            given=assignment.answer and _turned(assignment, assignment.answer),
            before=own[:index],
            after=own[index + 1 :],
            number=progress.shown.index(assignment) + 1,
            answered=progress.answered,
            total=assigner.expected_total(progress),
            notice=notices.pop(token, ""),
        )

    @pages.post("/r/{token}/{position:int}")
    async def reply(token: str, position: int, answer: Annotated[str, Form()]) -> Response:
        rater = known(token)
        assignment = _at(position, database.assignments(rater.id))
        if answer not in ANSWERS[assignment.task]:
            raise HTTPException(400, "That is not one of the answers.")
        if not _is_open_to(token, assignment):
            notices[token] = "That one was already answered in another browser."
            return back_to_work(rater, token)
        assigner.answer(rater, assignment, _turned(assignment, answer), token)
        if assignment.answer is None:
            return onward(rater, token)
        if assignment.answer != _turned(assignment, answer):
            notices[token] = f"Saved: you changed your answer to {_LABELS[answer]}."
        return back_to_work(rater, token)

    return pages


def _platform_id(request: Request) -> str:
    ids = {value.strip() for key, value in request.query_params.multi_items() if key.lower() in _ID_KEYS} - {""}
    id = min(ids, default="")
    if len(ids) > 1 or len(id) > _LONGEST_NAME or not id.isprintable() or _NO_ID.fullmatch(id):
        raise HTTPException(400, "This link does not hold one worker's id. Open it from the platform's own page.")
    return id


def _at(position: int, assignments: list[Assignment]) -> Assignment:
    if found := next((each for each in assignments if each.position == position), None):
        return found
    raise HTTPException(404)


def _is_open_to(token: str, assignment: Assignment) -> bool:
    return assignment.answer is None or assignment.token == token


def _turned(assignment: Assignment, answer: str) -> str:
    """Between the item's order and the screen's."""
    return {"a": "b", "b": "a"}.get(answer, answer) if assignment.swapped else answer


def _check_texts(assignment: Assignment) -> tuple[str, ...]:
    opening = "This one only checks that you are reading. Please choose"
    if assignment.task == CHOICE:
        return tuple(f"{opening} {'this' if side == assignment.expected else 'the other'} text." for side in "ab")
    return (f"{opening} {_LABELS[str(assignment.expected)]}.",)
