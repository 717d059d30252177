"""Makes 875cdeb.zip, 228687f.zip or 482dc9d.zip: a study that made-up raters rated at that commit. None is edited.

PYTHONPATH=RELEASE/src python -m tests.rating.released 228687f
"""

import contextlib
import json
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import sparsetext
from tests import tiny
from tests.rating.running import code_on, made_up_answer, rating

PROMPTS = 22


def write_study():
    """Its texts have spaced quotes, opening commas and cuts, which later releases show in another form."""
    tiny.save(Path("model"), n_embd=8)
    true = 'Truly " a well @-@ known {} " , it was . Then more of it came , and more .'
    data = [{"id": n, "prompt": f'{n} " cats " sat .', "reference": " " + true.format(n)} for n in range(PROMPTS - 2)]
    data.append(tiny.chat("Hello", "Truly, hello.", "And then?", "Truly nothing.", id="talk"))
    ids = [*range(PROMPTS - 2), "talk/2", "talk/4"]
    texts = [{"id": id, "text": true.format(id) if id == 3 else f", said {id}.\n\n", "ended": False} for id in ids]
    tiny.write_lines(Path("data.jsonl"), data)
    tiny.write_lines(Path("texts.jsonl"), texts)
    systems = {"baseline": {"texts": "texts.jsonl"}, "model": {"model": "model", "decoder": "top-k:9"}}
    plan = {"data": "data.jsonl", "prompts": PROMPTS, "max-new-tokens": 20, "systems": systems}
    Path("study.yaml").write_text(json.dumps(plan))
    sparsetext.study("study.yaml", "out")


def rate_in_format_1():
    """Returns the page on which each rater stopped, and the codes that they saw."""
    draw, seen = random.Random(0), {}

    def choose(texts):
        if "Please choose" in texts[0] or draw.random() < 0.5:
            return made_up_answer(texts)
        return draw.choice("123456" if len(texts) == 1 else ["a", "b", "tie"])

    def work(name, page, most=1000):
        page = site.work(page, most, choose)
        codes = seen.get(name, {}).get("codes", []) + [code_on(page)] * bool(code_on(page))
        seen[name] = {"path": page.url.path, "codes": codes}

    with rating("out") as site:
        site.ask(items_per_rater=100)
        for name, most in ("Ann", 1000), ("Ben", 1000), ("quit", 1), ("careless", 5):
            work(name, site.start(name), most)
        site.leave_out(next(row["rater"] for row in site.sheet() if row["name"] == "careless"))
        Path("items.csv").write_bytes(site.file("items"))
        site.upload("item,rater,answer\n" + "".join(f"{row['item']},001,4\n" for row in site.sheet("items")[:9]))
        time.sleep(2)  # as an owner would take
        site.ask("choice", items_per_rater=100)
        work("Ann", site.web.get(site.root + seen["Ann"]["path"]))
        for name, most in ("Cy", 1000), ("Di", 1000), ("halfway", 2):
            work(name, site.start(name), most)
        Path("ratings.csv").write_bytes(site.file("ratings"))
        site.stop()
    return {"join": site.join.rpartition("/")[2], "owner": site.owner.rpartition("/")[2], "raters": seen}


def rate_in_format_2():
    """The server is killed, so the last answers are in the -wal file alone."""
    draw, seen = random.Random(0), {}
    codes = ["FIRSTCODE77", "SECONDCODE88"]
    addresses = [f"https://platform.invalid/done?cc={code}" for code in codes]  # only ever compared

    def choose(texts):
        return made_up_answer(texts) if "Please choose" in texts[0] else draw.choice("123456")

    def work(label, page, most=1000):
        page = site.work(page, most, choose)
        seen[label] = {"path": page.url.path, "code": code_on(page)}

    with rating("out") as site:
        site.ask(items_per_rater=40)
        work("finished", site.start(workerId="A1FINISHEDWORKER"))
        work("named", site.start("Typed Name A2TYPEDWORKER"))
        site.ask(items_per_rater=40, completion_code=codes[0], return_url=addresses[0])
        work("with the platform's code", site.start(PROLIFIC_PID="5f3c9prolificworker"))
        site.stop()
    with rating("out") as site:
        site.ask(items_per_rater=40, completion_code=codes[1], return_url=addresses[1])
        work("halfway", site.start(workerId="A3HALFWAYWORKER"), 3)
        work("in a second browser", site.start(workerId="A3HALFWAYWORKER"), 2)
        lines = [f"{row['item']},A4IMPORTEDWORKER,Imported Name,4\n" for row in site.sheet("items")[:9]]
        site.upload("item,rater,name,answer\n" + "".join(lines))
        work("rejected", site.start(workerId="A5REJECTEDWORKER"), 2)
        site.upload("WorkerId,AssignmentStatus\nA5REJECTEDWORKER,Rejected\n")
        for name in "ratings", "raters":
            Path(f"{name}.csv").write_bytes(site.file(name))
        site.web.get(f"{site.owner}/report").raise_for_status()
    keys = {"join": site.join.rpartition("/")[2], "owner": site.owner.rpartition("/")[2]}
    return keys | {"raters": seen, "platform": codes + addresses}


def rate_in_format_3():
    """Both tasks on the first 12 prompts, with every kind of import. The server is killed."""
    os.environ["XDG_STATE_HOME"] = str(Path("state").resolve())
    draw = random.Random(0)

    def choose(texts):
        return draw.choice("123456" if len(texts) == 1 else ["a", "b", "tie"])

    with rating("out") as site:
        site.ask(prompts=12)
        for worker in "careless", "rejected":
            site.work(site.start(workerId=worker), 3, choose)
        site.leave_out("careless")
        site.upload("WorkerId,AssignmentStatus\nrejected,Rejected\n")
        lines = [f"{row['item']},{rater},{choose('x')},7,\n" for row in site.sheet("items") for rater in "uv"]
        site.upload("item,rater,answer,seconds,status\n" + "".join(lines).replace(",\n", ",Rejected\n", 1))
        site.ask("choice", prompts=12, ratings_per_item=2)
        for name in "Ann", "Ben", "Cy", "Di":
            site.work(site.start(name), choose=choose)
        for name in "ratings", "raters", "items":
            Path(f"{name}.csv").write_bytes(site.file(name))
        site.web.get(f"{site.owner}/report").raise_for_status()
    shutil.rmtree("model")
    return {"join": site.join.rpartition("/")[2], "owner": site.owner.rpartition("/")[2]}


if __name__ == "__main__":
    release = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_study()
        rate = {"875cdeb": rate_in_format_1, "228687f": rate_in_format_2, "482dc9d": rate_in_format_3}[release]
        Path("seen.json").write_text(json.dumps(rate()))
        shutil.rmtree("out/figures")
        shutil.make_archive(str(Path(__file__).with_name(release)), "zip")
