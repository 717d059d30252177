"""A rater's pages. An address holds the rater's key and a count, and nothing about a text."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Cookie, Form, HTTPException, Request, Response

from sparsetext.models.store import digest
from sparsetext.rating.database import Deal, Rater
from sparsetext.rating.dealing import Dealer
from sparsetext.rating.items import ANSWERS, CHOICE, SCALE
from sparsetext.rating.pages import check_key, go_to, page

_HALF_A_YEAR = 180 * 24 * 3600


def completion_code(rater: Rater, task: str) -> str:
    return digest(rater.token, task)[:8].upper()


def rater_pages(dealer: Dealer, invitation: str) -> APIRouter:
    """Handlers run on the event loop and do not wait, so one is done before the next begins."""
    pages, database = APIRouter(), dealer.database

    def known(token: str) -> Rater:
        if rater := database.rater_with(token):
            return rater
        raise HTTPException(404)

    def dealt(rater: Rater, position: int) -> Deal:
        if deal := next((deal for deal in database.deals(rater.id) if deal.position == position), None):
            return deal
        raise HTTPException(404)

    def onward(rater: Rater) -> Response:
        deal = dealer.due(rater)
        return go_to(f"/r/{rater.token}/{deal.position if deal else 'end'}")

    @pages.get("/join/{key}")
    async def welcome(key: str, rater: Annotated[str, Cookie()] = "") -> Response:
        check_key(key, invitation)
        return page("welcome", task=dealer.settings.task, rater=database.rater_with(rater), ticket=secrets.token_hex())

    @pages.post("/join/{key}")
    async def join(
        request: Request,
        key: str,
        ticket: Annotated[str, Form(min_length=32)],
        name: Annotated[str, Form(max_length=100)] = "",
    ) -> Response:
        check_key(key, invitation)
        token = digest(ticket)[:32]  # so a double click makes one rater
        with database.transaction:
            database.add_rater(Rater(f"r{digest(token)[:11]}", token, name.strip()))
        response = onward(known(token))
        response.set_cookie("rater", token, _HALF_A_YEAR, path=request.url.path, httponly=True)
        return response

    @pages.get("/r/{token}")
    async def resume(token: str) -> Response:
        return onward(known(token))

    @pages.get("/r/{token}/help")
    async def instructions(token: str) -> Response:
        return page("welcome", task=dealer.settings.task, rater=known(token), ticket=None)

    @pages.get("/r/{token}/end")
    async def end(token: str) -> Response:
        if dealer.due(rater := known(token)):
            return onward(rater)
        return page("end", rater=rater, hand=dealer.hand(rater), code=completion_code(rater, dealer.settings.task))

    @pages.get("/r/{token}/{position:int}")
    async def question(token: str, position: int) -> Response:
        rater = known(token)
        deal, hand = dealt(rater, position), dealer.hand(rater)
        if deal not in hand:
            return onward(rater)
        item = dealer.items.by_id[deal.item]
        texts = _check_texts(deal) if deal.expected else item.texts
        return page(
            "question",
            rater=rater,
            task=deal.task,
            prompt=item.prompt,
            texts=texts[::-1] if deal.swapped else texts,
            given=deal.answer and _turned(deal, deal.answer),
            hand=hand,
            index=hand.index(deal),
            total=dealer.expected_total(rater, hand),
        )

    @pages.post("/r/{token}/{position:int}")
    async def reply(token: str, position: int, answer: Annotated[str, Form()]) -> Response:
        rater = known(token)
        deal = dealt(rater, position)
        if answer not in ANSWERS[deal.task]:
            raise HTTPException(400, "That is not one of the answers.")
        dealer.answer(rater, deal, _turned(deal, answer))
        return onward(rater)

    return pages


def _turned(deal: Deal, answer: str) -> str:
    """Between the item's order and the screen's."""
    return {"a": "b", "b": "a"}.get(answer, answer) if deal.swapped else answer


def _check_texts(deal: Deal) -> tuple[str, ...]:
    opening = "This one only checks that you are reading. Please choose"
    if deal.task == CHOICE:
        return tuple(f"{opening} {'this' if side == deal.expected else 'the other'} text." for side in "ab")
    return (f"{opening} {SCALE[int(str(deal.expected)) - 1]}.",)
