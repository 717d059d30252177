"""The owner's pages: settings, progress, raters, and files in and out."""

import asyncio
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse

from sparsetext.common.errors import InputError
from sparsetext.data.description import counted
from sparsetext.rating.database import Deal, Rater, Settings
from sparsetext.rating.dealing import Dealer
from sparsetext.rating.figures import counted_deals, task_summaries
from sparsetext.rating.pages import check_key, go_to, page
from sparsetext.rating.rater_pages import completion_code
from sparsetext.rating.sheets import Line, items_sheet, ratings_sheet, read_sheet, take_in

MOST = 1000
_Count = Annotated[int, Form(ge=1, le=MOST)]
Reporter = Callable[[dict[str, Rater], list[Deal]], Path]


def owner_pages(dealer: Dealer, secret: str, invitation: str, write_report: Reporter) -> APIRouter:
    async def is_owner(key: str) -> None:
        check_key(key, secret)

    pages, database = APIRouter(prefix="/owner/{key}", dependencies=[Depends(is_owner)]), dealer.database
    home, reporting = f"/owner/{secret}", asyncio.Lock()

    def overview(request: Request, notice: str = "", status: int = 200) -> Response:
        raters, deals, by_rater = database.raters(), database.deals(), defaultdict[str, list[Deal]](list)
        for deal in deals:
            by_rater[deal.rater] += [deal] if deal.answer else []
        return page(
            "owner",
            status,
            notice=notice,
            home=home,
            link=f"{request.base_url}join/{invitation}",
            settings=dealer.settings,
            most=MOST,
            prompt_count=dealer.items.prompt_count,
            counts=[min(dealer.counts[item.id], dealer.settings.ratings_per_item) for item in dealer.wanted],
            tasks=task_summaries(counted_deals(dealer.items, raters, deals)),
            raters=[_about(rater, by_rater[rater.id]) for rater in raters.values()],
        )

    @pages.get("")
    async def front(request: Request) -> Response:
        return overview(request)

    @pages.post("/settings")
    async def change_settings(
        task: Annotated[Literal["typicality", "choice"], Form()],
        prompts: _Count,
        ratings_per_item: _Count,
        items_per_rater: _Count,
    ) -> Response:
        with dealer.changing():
            database.set(Settings(task, prompts, ratings_per_item, items_per_rater))
        return go_to(home)

    @pages.post("/raters")
    async def leave_out(rater: Annotated[str, Form()], left_out: Annotated[bool, Form()]) -> Response:
        with dealer.changing():
            database.leave_out(rater, left_out)
        return go_to(f"{home}#raters")

    @pages.get("/items.csv")
    async def items() -> Response:
        return Response(items_sheet(dealer.wanted, dealer.settings.task), media_type="text/csv")

    @pages.get("/ratings.csv")
    async def ratings() -> Response:
        return Response(ratings_sheet(database, dealer.items), media_type="text/csv")

    @pages.post("/import")
    async def take(request: Request, file: UploadFile, encoding: Annotated[str, Form()] = "utf-8") -> Response:
        skipped = Counter[str]()
        try:
            lines = await asyncio.to_thread(_read, file.filename or "", await file.read(), encoding, skipped)
            with dealer.changing():
                added = take_in(database, dealer.items, lines, skipped)
        except InputError as error:
            return overview(request, f"Nothing was added. {error}", 400)
        return overview(request, f"Added {added:,} answers." + (f" Skipped: {counted(skipped)}." if skipped else ""))

    @pages.get("/report")
    async def report() -> Response:
        async with reporting:
            path = await asyncio.to_thread(write_report, database.raters(), database.deals())
            return HTMLResponse(path.read_bytes())

    return pages


def _about(rater: Rater, answered: list[Deal]) -> dict[str, Any]:
    times, checks = [d.seconds for d in answered if d.seconds is not None], [d for d in answered if d.expected]
    tasks = dict.fromkeys(deal.task for deal in answered if rater.token)
    return {
        "rater": rater,
        "answers": len(answered) - len(checks),
        "seconds": statistics.median(times) if times else None,
        "checks": len(checks),
        "passed": sum(deal.answer == deal.expected for deal in checks),
        "codes": [completion_code(rater, task) for task in tasks],
    }


def _read(name: str, content: bytes, encoding: str, skipped: Counter[str]) -> list[Line]:
    if Path(name).suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{name!r} is not a CSV file. Save it as CSV.")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "ratings.csv")).write_bytes(content)
        try:
            lines = list(read_sheet(path, encoding, skipped))
        except InputError as error:
            raise InputError(str(error).replace(str(path), name).replace("with --encoding", "below")) from None
    return [line._replace(where=line.where.replace(str(path), name)) for line in lines]
