"""A rater's pages. An address holds the token of a session and a count, and nothing about a text.

A worker's id is no secret, so it only starts a session. To go on takes the token: in an address, or in a cookie.
"""

import re
import secrets
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response

from sparsetext.common.cache import digest
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Assignment, Rater, Session, new_rater
from sparsetext.rating.ids import ID_KEYS, folded, squeezed
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE, Task
from sparsetext.rating.pages import check_key, go_to, page

_HALF_A_YEAR = 180 * 24 * 3600
_ID_KEYS = set(map(squeezed, ID_KEYS))
_OTHER_ID_KEY = re.compile(r".*(?<!cl)(?<!sh)(?<!mc.)id")  # but for those that social sites and mailers add to any link
_LONGEST_NAME = 100
# A placeholder that the platform did not fill in would make all its workers one rater. The last is a pseudonym.
_NO_ID = re.compile(r".*[][{}<>%$].*|null|undefined|r[0-9a-f]{11}", re.IGNORECASE)
_LABELS = {"a": "Text A", "b": "Text B", "tie": "Tie", **{str(step): name for step, name in enumerate(SCALE, 1)}}


def rater_pages(assigner: Assigner, invitation: str) -> APIRouter:
    """Handlers run on the event loop and do not wait, so one is done before the next begins."""
    pages = APIRouter()
    database = assigner.database
    notices = dict[str, str]()  # by token, for its next page

    def session_of(token: str) -> Session:
        if session := database.session(token):
            return session
        raise HTTPException(404)

    def session_in_browser(request: Request, id: str) -> Session | None:
        """The newest with this id or typed name. The plain link, which has none, never opens a worker's."""
        for session in filter(None, map(database.session, reversed(request.cookies.values()))):
            if folded(session.rater.known_as) == folded(id) or not (id or session.rater.worker):
                return session
        return None

    def newcomer(worker: str, name: str = "") -> Rater:
        rater = database.worker(worker or name) if worker or name else None
        if rater and rater.task:
            advice = "Go on there, or ask whoever runs this study for a link."
            if worker:
                raise HTTPException(403, f"This id has started in another browser. {advice}")
            raise HTTPException(
                403, f"This name has started in another browser. {advice} If that was not you, go back and add to it."
            )
        return rater or new_rater(worker, name)

    def onward(token: str) -> Response:
        rater = session_of(token).rater
        assignment = assigner.due(rater) if rater.task == assigner.settings.task else None
        return go_to(f"/r/{token}/{assignment.position if assignment else 'end'}")

    def back_to_work(session: Session) -> Response:
        """One who has finished gets more only by asking."""
        is_done = any(finish.task == assigner.settings.task for finish in database.finishes(session.rater.id))
        return go_to(f"/r/{session.token}/end") if is_done else onward(session.token)

    def landing(rater: Rater, session: Session | None, ticket: str | None = None) -> Response:
        """Their codes; and the instructions or, before any are read, that there is nothing to do."""
        progress = assigner.progress(rater)
        left = assigner.expected_total(progress) - progress.answered
        if progress.answered and not left:
            assigner.due(rater)  # which stores that they have finished
        return page(
            "welcome",
            task=assigner.settings.task,
            rater=rater,
            token=session and session.token,
            ticket=ticket,
            left=left,
            answered=progress.answered,
            finishes=database.finishes(rater.id),
            changeable=[each for each in progress.shown if session and each.session == session.id],
            notice=notices.pop(session.token, "") if session else "",
        )

    @pages.get("/join/{key}")
    async def welcome(request: Request, key: str) -> Response:
        check_key(key, invitation)
        worker = _worker_id(request)
        session = session_in_browser(request, worker)
        return landing(session.rater if session else newcomer(worker), session, ticket=secrets.token_hex())

    @pages.post("/join/{key}")
    async def join(
        request: Request,
        key: str,
        ticket: Annotated[str, Form(min_length=32)],
        name: Annotated[str, Form(max_length=_LONGEST_NAME)] = "",
        task: Annotated[Task | None, Form()] = None,
    ) -> Response:
        check_key(key, invitation)
        worker = _worker_id(request)
        token = digest(ticket, worker)[:32]  # so a double click makes one rater
        session = database.session(token)
        name = name.strip()
        if (worker or name) and not session:
            session = session_in_browser(request, worker or name)  # they started in another tab
        with database.transaction:
            session = session or database.add_session(token, newcomer(worker, name))
            database.put_rater(session.rater._replace(task=task or assigner.settings.task))
        response = onward(session.token)
        response.set_cookie(session.rater.id, session.token, _HALF_A_YEAR, path="/join", httponly=True)
        return response

    @pages.get("/r/{token}")
    async def resume(token: str) -> Response:
        return back_to_work(session_of(token))

    @pages.get("/r/{token}/start/{task}")
    async def start(token: str, task: Task) -> Response:
        with database.transaction:
            database.put_rater(session_of(token).rater._replace(task=task))
        return onward(token)

    @pages.get("/r/{token}/help")
    @pages.get("/r/{token}/end")
    async def instructions_or_codes(token: str) -> Response:
        session = session_of(token)
        return landing(session.rater, session)

    @pages.get("/r/{token}/{position:int}")
    async def question(token: str, position: int) -> Response:
        session = session_of(token)
        progress = assigner.progress(session.rater)
        assignment = _at(position, progress.assignments)
        visible = [each for each in progress.shown if _is_open_to(session, each)]
        if assignment not in visible or not session.rater.counts:
            return back_to_work(session)
        item = database.item(assignment.item)
        texts = _attention_check(assignment) if assignment.expected else item.texts
        return page(
            "question",
            token=token,
            task=assignment.task,
            prompt=item.prompt,
            texts=texts[::-1] if assignment.swapped else texts,
            given=assignment.answer and _mirrored(assignment, assignment.answer),
            before=[each for each in visible if each.position < position],
            after=[each for each in visible if each.position > position],
            number=progress.shown.index(assignment) + 1,
            answered=progress.answered,
            total=assigner.expected_total(progress),
            notice=notices.pop(token, ""),
        )

    @pages.post("/r/{token}/{position:int}")
    async def reply(token: str, position: int, answer: Annotated[str, Form()]) -> Response:
        session = session_of(token)
        assignment = _at(position, database.assignments(session.rater.id))
        if answer not in ANSWERS[assignment.task]:
            raise HTTPException(400, "That is not one of the answers.")
        if not _is_open_to(session, assignment):
            notices[token] = "That one was already answered in another browser."
            return back_to_work(session)
        assigner.answer(session, assignment, _mirrored(assignment, answer))
        if assignment.answer is None:
            return onward(token)
        if assignment.answer != _mirrored(assignment, answer):
            notices[token] = f"Saved: you changed your answer to {_LABELS[answer]}."
        return back_to_work(session)

    return pages


def _worker_id(request: Request) -> str:
    """Empty for the plain link. One that was meant to hold an id must, or the worker could not be paid or rejected."""
    query = [(squeezed(key), value.strip()) for key, value in request.query_params.multi_items()]
    if not any(key in _ID_KEYS or _OTHER_ID_KEY.fullmatch(key) for key, _ in query):
        return ""
    ids = {value for key, value in query if key in _ID_KEYS and value}
    id = min(ids, default="")
    if len(ids) != 1 or len(id) > _LONGEST_NAME or not id.isprintable() or _NO_ID.fullmatch(id):
        raise HTTPException(400, "This link does not hold one worker's id. Open it from the platform's own page.")
    return id


def _at(position: int, assignments: list[Assignment]) -> Assignment:
    for assignment in assignments:
        if assignment.position == position:
            return assignment
    raise HTTPException(404)


def _is_open_to(session: Session, assignment: Assignment) -> bool:
    return assignment.answer is None or assignment.session == session.id


def _mirrored(assignment: Assignment, answer: str) -> str:
    """Between the item's order and the screen's."""
    return {"a": "b", "b": "a"}.get(answer, answer) if assignment.swapped else answer


def _attention_check(assignment: Assignment) -> tuple[str, ...]:
    opening = "This one only checks that you are reading. Please choose"
    if assignment.task == CHOICE:
        return tuple(f"{opening} {'this' if side == assignment.expected else 'the other'} text." for side in "ab")
    return (f"{opening} {_LABELS[str(assignment.expected)]}.",)
