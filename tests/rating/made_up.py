"""Items from texts alone, and raters who use an assigner directly."""

from sparsetext.rating.database import Session, new_rater
from sparsetext.rating.decisions import set_left_out
from sparsetext.rating.importing import Merge
from sparsetext.rating.items import Items
from sparsetext.rating.sheets import read_sheet
from sparsetext.studies.result import Result


def items_of(cases, max_new_tokens=60, ended=True, **systems):
    """A case is a prompt and its reference. A system is a model's text for each case, and the first is the baseline."""
    rows = [{"name": name, "system": name, "decoder": None, "model": name} for name in systems]
    samples = [
        {"system": name, "decoder": None, "id": id, "seed": 0, "prompt": prompt, "reference": true}
        | {"text": text, "ended": ended}
        for name, texts in systems.items()
        for id, ((prompt, true), text) in enumerate(zip(cases, texts, strict=True))
    ]
    generation = {"prompts": len(cases), "max_new_tokens": max_new_tokens}
    return Items(
        Result(kind="study", data="", settings=rows, baseline=rows[0]["name"], generation=generation, samples=samples)
    )


def joined(assigner, name, **settings):
    with assigner.changing() as database:
        database.put_rater(rater := new_rater(str(name)))
        database.put_settings(assigner.settings.model_copy(update=settings))
    return rater


def take(assigner, form, encoding="utf-8", **options):
    """{0}, {1} and so on stand for items. Returns all that the owner is told."""
    content = form if isinstance(form, bytes) else form.format(*(item.id for item in assigner.wanted)).encode(encoding)
    sheet = read_sheet("crowd.csv", content, encoding)
    with assigner.changing() as database:
        return Merge(database, assigner.items).take(sheet, **options)


def counted(assigner):
    stored = assigner.database.snapshot()
    return sorted((stored.raters[each.rater].label, each.answer) for each in stored.ratings())


def leave_out(assigner, id, is_left_out=True):
    with assigner.changing() as database:
        set_left_out(database, database.worker(id), is_left_out)


def work(assigner, rater, most=1000, choose=None):
    """Returns all that the rater has been given, but for attention checks."""
    for _ in range(most):
        if not (due := assigner.due(rater)):
            break
        usual = choose(assigner.items.by_id[due.item]) if choose else "a" if due.task == "choice" else "3"
        assigner.answer(Session(1, "token", rater), due, due.expected or usual)
    return [each for each in assigner.progress(rater).shown if not each.expected]
