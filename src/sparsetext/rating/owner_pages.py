"""The owner's pages: settings, progress, raters, and files in and out."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import ValidationError

from sparsetext.common.errors import InputError
from sparsetext.data.description import counted
from sparsetext.rating import exports
from sparsetext.rating.assigning import Assigner
from sparsetext.rating.database import Snapshot
from sparsetext.rating.figures import Tally
from sparsetext.rating.merging import Merge
from sparsetext.rating.pages import check_key, go_to, page
from sparsetext.rating.settings import FIELDS, Settings
from sparsetext.rating.sheets import read_sheet
from sparsetext.rating.workload import workload
from sparsetext.studies.plan import TRUE_TEXT


def owner_pages(
    assigner: Assigner, secret: str, invitation: str, folder: Path, write_report: Callable[[Snapshot], Path]
) -> APIRouter:
    async def is_owner(key: str) -> None:
        check_key(key, secret)

    pages = APIRouter(prefix="/owner/{key}", dependencies=[Depends(is_owner)])
    database, items, home, reporting = assigner.database, assigner.items, f"/owner/{secret}", asyncio.Lock()

    def overview(request: Request, notice: str = "", status: int = 200) -> Response:
        tally = Tally(items, stored := database.snapshot())
        return page(
            "owner",
            status,
            notice=notice,
            home=home,
            link=f"{request.base_url}join/{invitation}",
            blindness=items.blindness if TRUE_TEXT in items.rows else None,
            settings=stored.settings,
            fields=FIELDS,
            prompt_count=len(items.prompts),
            workload=workload(assigner, stored.ratings()),
            counts=[min(assigner.counts[item.id], stored.settings.ratings_per_item) for item in assigner.wanted],
            tasks=tally.tasks,
            notes=list(tally.notes()),
            raters=exports.rater_summaries(stored).values(),
        )

    @pages.get("")
    async def front(request: Request, saved: bool = False) -> Response:
        return overview(request, "The settings are saved." if saved else "")

    @pages.post("/settings")
    async def change_settings(request: Request) -> Response:
        try:
            settings = Settings.model_validate(dict(await request.form()))
        except ValidationError as error:
            causes = ((str(cause["loc"][0]), cause["msg"]) for cause in error.errors())
            named = (f"{FIELDS[name]['title'] if name in FIELDS else name}: {message}." for name, message in causes)
            return overview(request, " ".join(["Nothing was saved.", *named]), 400)
        with assigner.changing():
            database.set(settings)
        return go_to(f"{home}?saved=1")

    @pages.post("/raters")
    async def leave_out(rater: Annotated[str, Form()], left_out: Annotated[bool, Form()]) -> Response:
        if not (found := database.rater(rater)):
            raise HTTPException(400, "There is no such rater.")
        with assigner.changing():
            database.put_rater(found._replace(left_out=left_out, rejected=False))
        return go_to(f"{home}#raters")

    sheets: dict[str, Callable[[], bytes]] = {
        "ratings": lambda: exports.ratings_sheet(database, items),
        "raters": lambda: exports.raters_sheet(database.snapshot()),
        "items": lambda: exports.items_sheet(assigner.wanted, assigner.settings.task),
        "upload": lambda: exports.upload_sheet(assigner.wanted, assigner.settings.task, as_html=False),
        "upload-html": lambda: exports.upload_sheet(assigner.wanted, assigner.settings.task, as_html=True),
    }

    @pages.get("/{name}.csv")
    async def sheet(name: str) -> Response:
        if name not in sheets:
            raise HTTPException(404)
        return Response(sheets[name](), media_type="text/csv")

    @pages.post("/import")
    async def take(request: Request, file: UploadFile, encoding: Annotated[str, Form()] = "utf-8") -> Response:
        outcome = Counter[str]()
        try:
            lines = await asyncio.to_thread(read_sheet, file.filename or "", await file.read(), encoding, outcome)
            with assigner.changing():
                changes = (merge := Merge(database, items, outcome)).take(lines)
        except InputError as error:
            return overview(request, f"Nothing was added. {error}", 400)
        others = [f"Lines {counted(outcome)}."] if outcome else []
        return overview(
            request, " ".join([f"Added {merge.added:,} answer{'s' * (merge.added != 1)}.", *others, *changes])
        )

    @pages.get("/report")
    async def report() -> Response:
        async with reporting:
            path = await asyncio.to_thread(write_report, database.snapshot())
            # The page holds a policy of its own, which allows its one script.
            return HTMLResponse(path.read_bytes(), headers={"Content-Security-Policy": "frame-ancestors 'none'"})

    @pages.get("/{kind}/{name}")
    async def linked_from_the_report(kind: Literal["tables", "figures"], name: str) -> Response:
        if not re.fullmatch(r"[\w-]+\.\w+", name) or not (path := folder / kind / name).is_file():
            raise HTTPException(404)
        return FileResponse(path, filename=name)

    return pages
