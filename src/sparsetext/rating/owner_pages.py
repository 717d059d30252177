"""The owner's pages: settings, progress, raters, and files in and out."""

import asyncio
import re
import secrets
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response, UploadFile
from fastapi.responses import FileResponse, HTMLResponse
from pydantic import ValidationError

from sparsetext.common.errors import InputError
from sparsetext.common.spreadsheets import as_csv, as_upload_csv
from sparsetext.rating import exports
from sparsetext.rating.assigning import Assigner, workload
from sparsetext.rating.database import Rater, Settings, Snapshot
from sparsetext.rating.decisions import set_left_out, set_taken_back
from sparsetext.rating.importing import Merge, UnconfirmedRatersError
from sparsetext.rating.items import REFERENCE
from sparsetext.rating.metrics import Tally
from sparsetext.rating.pages import check_key, go_to, page
from sparsetext.rating.sheets import read_sheet

_FIELDS = Settings.model_json_schema()["properties"]


def owner_pages(
    assigner: Assigner, owner_key: str, invitation: str, folder: Path, write_report: Callable[[Snapshot], Path]
) -> APIRouter:
    async def is_owner(key: str) -> None:
        check_key(key, owner_key)

    pages = APIRouter(prefix="/owner/{key}", dependencies=[Depends(is_owner)])
    database = assigner.database
    items = assigner.items
    home = f"/owner/{owner_key}"
    reporting = asyncio.Lock()

    async def chosen_rater(rater: Annotated[str, Form()]) -> Rater:
        if known := database.rater(rater):
            return known
        raise HTTPException(400, "There is no such rater.")

    def overview(request: Request, notice: str = "", status: int = 200, asks_about_raters: bool = False) -> Response:
        stored = database.snapshot()
        tally = Tally(items, stored)
        return page(
            "owner",
            status,
            notice=notice,
            home=home,
            link=f"{request.base_url}join/{invitation}",
            blindness=items.blindness if REFERENCE in items.systems else None,
            settings=stored.settings,
            fields=_FIELDS,
            prompt_count=len(items.prompts),
            workload=workload(assigner, stored.ratings()),
            counts=[min(assigner.counts[item.id], stored.settings.ratings_per_item) for item in assigner.wanted],
            tasks=tally.tasks,
            notes=list(tally.notes()),
            raters=list(exports.rater_summaries(stored, items)),
            imports=database.imports(),
            local_time=datetime.fromtimestamp,
            asks_about_raters=asks_about_raters,
            private_folder=database.private_folder,
        )

    @pages.get("")
    async def front(request: Request, saved: bool = False) -> Response:
        return overview(request, "The settings are saved." if saved else "")

    @pages.post("/settings")
    async def change_settings(request: Request) -> Response:
        try:
            settings = Settings.model_validate(dict(await request.form()))
        except ValidationError as error:
            titles = {name: field["title"] for name, field in _FIELDS.items()}
            causes = [f"{titles.get(each['loc'][0], each['loc'][0])}: {each['msg']}." for each in error.errors()]
            return overview(request, " ".join(["Nothing was saved.", *causes]), 400)
        with assigner.changing():
            database.put_settings(settings)
        return go_to(f"{home}?saved=1")

    @pages.post("/raters")
    async def leave_out(rater: Annotated[Rater, Depends(chosen_rater)], left_out: Annotated[bool, Form()]) -> Response:
        with assigner.changing():
            set_left_out(database, rater, left_out)
        return go_to(f"{home}#raters")

    @pages.post("/link")
    async def new_link(request: Request, rater: Annotated[Rater, Depends(chosen_rater)]) -> Response:
        with database.transaction:
            database.end_sessions(rater.id)
            session = database.add_session(secrets.token_hex(16), rater)
        return overview(request, f"Send this link to {rater.label} alone: {request.base_url}r/{session.token}")

    @pages.get("/{name}.csv")
    async def sheet(name: str) -> Response:
        item_table = partial(exports.item_table, assigner.wanted, assigner.settings.task)
        sheets: dict[str, Callable[[], bytes]] = {
            "ratings": lambda: exports.ratings_sheet(database, items),
            "raters": lambda: exports.raters_sheet(database.snapshot(), items),
            "items": lambda: as_csv(*item_table()),
            "upload": lambda: as_upload_csv(*item_table()),
            "upload-html": lambda: as_upload_csv(*item_table(exports.as_html)),
        }
        if name not in sheets:
            raise HTTPException(404)
        return Response(sheets[name](), media_type="text/csv")

    @pages.post("/import")
    async def import_file(
        request: Request,
        file: UploadFile,
        encoding: Annotated[str, Form()] = "utf-8",
        others: Annotated[bool, Form()] = False,
    ) -> Response:
        try:
            sheet = await asyncio.to_thread(read_sheet, file.filename or "", await file.read(), encoding)
            with assigner.changing():
                report = Merge(database, items).take(sheet, are_new_confirmed=others)
        except InputError as error:
            return overview(request, f"Nothing was added. {error}", 400, isinstance(error, UnconfirmedRatersError))
        return overview(request, report)

    @pages.post("/imports")
    async def take_back(request: Request, id: Annotated[str, Form()], taken_back: Annotated[bool, Form()]) -> Response:
        if id not in {each.id for each in database.imports()}:
            raise HTTPException(400, "There is no such import.")
        before = len(database.snapshot().ratings())
        with assigner.changing():
            set_taken_back(database, id, taken_back)
        done = "is taken back" if taken_back else "counts again"
        after = len(database.snapshot().ratings())
        return overview(request, f"That import {done}. The number of answers went from {before:,} to {after:,}.")

    @pages.get("/report")
    async def report() -> Response:
        async with reporting:
            path = await asyncio.to_thread(write_report, database.snapshot())
            # The page holds a policy of its own, which allows its one script.
            return HTMLResponse(path.read_bytes(), headers={"Content-Security-Policy": "frame-ancestors 'none'"})

    @pages.get("/{kind}/{name}")
    async def linked_from_the_report(kind: Literal["tables", "figures"], name: str) -> Response:
        path = folder / kind / name
        if not re.fullmatch(r"[\w-]+\.\w+", name) or not path.is_file():
            raise HTTPException(404)
        return FileResponse(path, filename=name)

    return pages
