"""A task's score is right with no options: which prompts, how much room, and when no leader can be named."""

import json
import logging
import re

import pytest

from sparsetext import InputError
from sparsetext.models.loading import LanguageModel
from tests import tiny
from tests.studies import bare
from tests.tasks.servers import finished, mock_server

SORTED = [{"question": f"{n} + 1?", "answer": n + 1} for n in range(400)]
TASK = {"template": "Q: {question}\nA:", "check": "number"}
ONLY_THE_EASY = [[str(n + 1 if n < 100 else 0)] for n in range(400)]


def ids(result):
    return [sample["id"] for sample in result["samples"]]


def kinds(verdict):
    return [warning["kind"] for warning in verdict["warnings"]]


def served(mock):
    return {"url": mock.url, "model": "mock"}


def test_a_task_takes_all_records_and_a_part_is_a_random_one(study, given, caplog):
    caplog.set_level(logging.INFO, "sparsetext")
    keys = TASK | {"data": SORTED, "systems": {"easy": given(ONLY_THE_EASY)}}
    whole, small, large = (study(**keys, prompts=count) for count in (None, 64, 128))
    assert (whole["prompts"], whole["rows"][0]["correct"]) == (400, 0.25)
    low, high = small["rows"][0]["intervals"]["correct"]
    assert low < 0.25 < high
    assert set(ids(small)) < set(ids(large))
    assert (small["prompts"], small["available_prompts"]) == (64, 400)
    assert "64 of 400" in caplog.text
    assert ids(study(**keys, prompts=64, order="File")) == list(range(1, 65))


@pytest.mark.parametrize("data", [[tiny.text(300)], tiny.conversations(40), [tiny.text(3, n) for n in range(60)]])
def test_a_part_of_open_ended_data_is_spread_over_it_and_lies_in_a_larger_one(data):
    first, few, more, every = (
        [str(prompt.id) for prompt in bare.picked(data, count, is_random=is_random)]
        for count, is_random in ((10, False), (10, True), (30, True), (None, True))
    )
    assert set(few) < set(more) < set(every)
    assert len(set(few) & set(first)) < 6


def test_prompts_are_drawn_from_those_that_all_files_answer(study, tmp_path):
    systems = {
        name: {"texts": tiny.write_lines(tmp_path / f"{name}.jsonl", [{"id": n, "text": str(n)} for n in answered])}
        for name, answered in (("a", range(200, 300)), ("b", range(250, 400)))
    }
    assert ids(study(**TASK, data=SORTED, systems=systems))[:50] == list(range(250, 300))
    part = study(**TASK, data=SORTED, systems=systems, prompts=9)
    assert (part["prompts"], part["rows"][0]["correct"]) == (9, 1)


@pytest.mark.parametrize("count", [100, 400])
def test_ids_from_zero_are_refused_by_name(study, tmp_path, count):
    texts = tiny.write_lines(tmp_path / "a.jsonl", [{"id": n, "text": str(n + 1)} for n in range(count)])
    with pytest.raises(InputError, match="count from 1, and the file counts from 0"):
        study(**TASK, data=SORTED, prompts=64, systems={"a": {"texts": texts}})


@pytest.mark.parametrize("stop", [None, "\n"])
def test_a_reply_ends_where_the_next_example_begins_for_every_kind_of_system(study, given, tmp_path, stop):
    reply = " 1\n\nQ: What is 301 + 9?\nA: 310"
    tokens = iter(tiny.tokenizer()(reply).input_ids * 99)

    def scripted(logits):
        return logits.new_zeros(logits.shape).index_fill(1, logits.new_tensor([next(tokens)]).long(), 1)

    with mock_server(lambda body: finished(reply, "length")) as mock:
        local = {"model": tiny.save(tmp_path / "model"), "decoder": scripted}
        systems = {"file": given([[reply]], ended=False), "served": served(mock), "local": local}
        result = study(**TASK, data=SORTED[:1], stop=stop, systems=systems)
    assert [(s["text"].strip(), s["ended"], s["correct"]) for s in result["samples"]] == [("1", True, True)] * 3
    assert mock.bodies[0]["max_tokens"] == 1024


def test_a_cut_text_has_an_answer_only_if_it_stated_one(study, given):
    texts = [["First we take 1"], ["The answer is 2. To check it, take"]]
    result = study(**TASK, data=SORTED[:2], systems={"a": given(texts, ended=False)})
    assert [(sample["answer"], sample["correct"]) for sample in result["samples"]] == [(None, False), ("2", True)]


@pytest.mark.parametrize(("cut", "leader"), [(3, "quick"), (9, None)])
@pytest.mark.parametrize("lead", ["correct", "majority"])
def test_no_leader_is_named_where_cut_samples_could_overturn_it(study, given, tmp_path, cut, leader, lead):
    slow = [{"id": n, "text": str(n) if n <= 4 else "So far 0", "ended": not 4 < n <= 4 + cut} for n in range(1, 21)]
    quick = given([[str(n * (n <= 10))] for n in range(1, 21)], ended=True)
    systems = {"quick": quick, "slow": {"texts": tiny.write_lines(tmp_path / "slow.jsonl", slow)}}
    result = study(**TASK, data=SORTED[:20], systems=systems, lead=lead)
    assert (result["leader"], "undecided" in kinds(result)) == (leader, leader is None)
    if leader is None:
        assert (result["level_with_leader"], result["provisional"]["leader"]) == ([], "quick")
        assert "slow could reach 0.650" in result["warnings"][0]["message"]


def test_it_says_when_nobody_was_right(study, given):
    result = study(**TASK, data=SORTED[:8], systems={"a": given([["0"]] * 8), "b": given([["99"]] * 8)})
    assert (result["leader"], kinds(result)[0]) == (None, "none_right")


def test_a_bad_reply_is_a_counted_failure_that_is_paid_for_once(study, given):
    def answer(body):
        number = int(body["prompt"].split()[1])
        return finished("", "content_filter") if number < 5 else str(number + 1)

    with mock_server(answer) as mock:
        rival = given([[str(n + 1 if n < 7 else 0)] for n in range(10)])
        keys = TASK | {"data": SORTED[:10], "systems": {"a": served(mock), "b": rival}}
        result = study(**keys)
        assert study(**keys) == result
    assert len(mock.bodies) == 10
    assert [(row["correct"], row["failed"]) for row in result["rows"]] == [(0.5, 0.5), (0.7, 0)]
    assert [sample.get("failure") for sample in result["samples"][4:6]] == ["content_filter", None]
    assert (result["leader"], kinds(result)[:2]) == (None, ["undecided", "failed"])


def test_only_new_requests_are_sent_and_a_systems_fields_go_with_them(study, tmp_path):
    with mock_server(lambda body: "1") as mock:
        for changes, sent in ({}, 8), ({"batch-size": 3}, 8), ({"prompts": 9}, 9), ({"seeds": 2}, 17):
            keys = TASK | {"data": "sums.jsonl", "prompts": 8, "systems": {"a": served(mock) | {"fields": "?"}}}
            typed = json.dumps(keys | changes).replace('"?"', "{kwargs: {think: false, n: 0.50}}")
            (tmp_path / "a.yaml").write_text(typed)
            tiny.write_lines(tmp_path / "sums.jsonl", SORTED)
            bare.study(tmp_path / "a.yaml", tmp_path / "out")
            assert len(mock.bodies) == sent
    assert mock.bodies[0]["kwargs"] == {"think": False, "n": 0.5}


def test_new_weights_behind_one_name_are_noticed_between_runs_and_within_one(study):
    def become(word):
        mock.probe = lambda body: word

    def answer(body):
        if len(mock.bodies) == 10:
            become("third")
        return mock.probe(body)

    def run():
        return {
            s["text"]
            for s in study(data=[{"prompt": f"{n}"} for n in range(4)], systems={"a": served(mock)})["samples"]
        }

    with mock_server(answer) as mock:
        for word, sent in ("first", 4), ("second", 8), ("first", 8):
            become(word)
            assert (run(), len(mock.bodies)) == ({word}, sent)
        become("doomed")
        with pytest.raises(InputError, match="changed while it wrote"):
            run()
        assert run() == {"third"}
        become("doomed")
        assert run() == {"doomed"}


def test_an_inline_example_is_shown_as_it_was_typed(tmp_path):
    tiny.write_lines(tmp_path / "data.jsonl", [{"question": "Is it?", "answer": "no"}])
    tiny.write_lines(tmp_path / "texts.jsonl", [{"id": 1, "text": "No."}])
    (tmp_path / "a.yaml").write_text(
        'data: data.jsonl\ntemplate: "Q: {question}\\nA:"\ncheck: exact\nchat: no\nsystems: {a: {texts: texts.jsonl}}\n'
        "examples: [{question: Wet, answer: yes}, {question: Dry, answer: false}]\n"
    )
    bare.study(tmp_path / "a.yaml", tmp_path / "out")
    (sample,) = bare.read_samples(tmp_path / "out")
    assert (sample["prompt"], sample["correct"]) == ("Q: Wet\nA: yes\n\nQ: Dry\nA: false\n\nQ: Is it?\nA:", True)


def test_extract_and_all_required_reach_the_check(study, given):
    data = [{"question": "Which?", "options": ["tin", "air", "gold"], "answer": ["A", "C"]}]
    keys = {"data": data, "template": "{question}\n{options}", "check": "choice"}
    systems = {"both": given([["[A, C] and not B"]]), "one": given([["[A]"]])}
    result = study(**keys, systems=systems, extract=r"\[(.*)\]", all_required=True)
    assert [sample["correct"] for sample in result["samples"]] == [True, False]
    assert result["samples"][0]["prompt"].splitlines()[2].startswith("B")
    with pytest.raises(InputError, match="need one of our checks"):
        study(**keys | {"check": None}, systems=systems, extract="x")


@pytest.mark.parametrize("chat", [False, True])
def test_the_run_says_when_a_chat_model_gets_plain_text(study, tmp_path, caplog, chat):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(tiny.save(tmp_path / "model"))
    study(**TASK, data=SORTED[:2], max_new_tokens=2, chat=chat, systems={"a": {"model": tmp_path / "model"}})
    assert ("is run as a base model" in caplog.text) == (not chat)


@pytest.mark.parametrize("stop", [None, "\n", [*"#%&+", "\n"]])
@pytest.mark.parametrize("opened_by", ["reply", "template"])
def test_reasoning_and_stops_are_read_alike_from_every_kind_of_system(study, given, tmp_path, stop, opened_by):
    opening, by_template = ("<think>", "") if opened_by == "reply" else ("", "<think>")
    reply = f"{opening}\nMaybe the answer is 12.\nNo.\n</think>\n\n1\nThat is all"
    template = "{% for m in messages %}{{ m.content }}\n{% endfor %}{% if add_generation_prompt %}"
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template + by_template + "{% endif %}"
    tokenizer.save_pretrained(tiny.save(tmp_path / "model"))
    tokens = iter([*tokenizer(reply).input_ids, 0])

    def scripted(logits):
        return logits.new_zeros(logits.shape).index_fill(1, logits.new_tensor([next(tokens)]).long(), 1)

    with mock_server(lambda _: reply) as inline, mock_server(lambda _: reply.partition("</think>")[2]) as apart:
        local = {"model": tmp_path / "model", "decoder": scripted}
        systems = {"file": given([[reply]]), "inline": served(inline), "apart": served(apart), "local": local}
        result = study(**TASK, data=SORTED[:1], chat=True, stop=stop, systems=systems)
    assert [sample["answer"] for sample in result["samples"]] == ["1"] * 4
    assert all(sample["text"].endswith("1" if stop else "all") for sample in result["samples"])
    assert bool(list(tokens)) == bool(stop)  # the local model went no further than the stop


@pytest.mark.parametrize(
    "refusal",
    [
        "max_tokens=1024 cannot be greater than max_model_len=max_total_tokens=512. Please request fewer.",
        "This model's maximum context length is 512 tokens. However, you requested 1024 output tokens.",
        "Requested token count exceeds the model's maximum context length of 512 tokens.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 512. Given: 600 `inputs` tokens",
    ],
)
def test_a_server_with_a_short_context_writes_as_much_as_fits(study, refusal):
    def answer(body):
        length = len(body["prompt"])
        if length + body["max_tokens"] >= 512:
            return 400, {"error": {"message": refusal}}, {}
        return finished(str(body["max_tokens"])) | {"usage": {"prompt_tokens": length}}

    with mock_server(answer) as mock:
        data = [{"prompt": "a" * length, "answer": 1} for length in (11, 300, 600)]
        result = study(data=data, check="number", systems={"a": served(mock)})
    assert [sample["text"] for sample in result["samples"]] == ["500", "211", ""]
    assert "512" in result["samples"][2]["failure"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"judge": ["a", "b"]}, r"judge must be a string, not \['a', 'b'\]"),
        ({"temperature": 2}, "`temperature` is a key of each system"),
        ({"seeds": 3}, "`seeds` is 3, but the files of texts have 1"),
        ({"stop": ""}, "stop must have at least 1 character"),
        ({"judge": "./none"}, "The judge: Model folder .*none does not exist"),
        ({"systems": {"a": {"model": ["a"]}}}, r"System 'a': model must be a string, not \['a'\]"),
        ({"judge": (tiny.model(), tiny.tokenizer())}, "The judge: .*save_pretrained"),
    ],
)
def test_a_value_that_cannot_be_used_is_refused_by_its_key(study, given, changes, cause):
    with pytest.raises(InputError, match=cause):
        study(**TASK | {"data": SORTED[:1], "systems": {"a": given([["1"]])}} | changes)


def test_one_model_is_in_memory_at_a_time_and_a_judge_that_wrote_last_stays(study, base, tmp_path, monkeypatch):
    loaded, load = [], LanguageModel.load_weights

    def counted(source, dtype):
        assert not any("model" in vars(earlier) for earlier in loaded)
        loaded.append(source)
        return load(source, dtype)

    monkeypatch.setattr(LanguageModel, "load_weights", counted)
    judge = tiny.save(tmp_path / "judge", seed=1)
    systems = {"a": {"model": base}, "b": {"model": judge}, "c": {"model": base, "decoder": "greedy"}}
    study(data=tiny.conversations(2), max_new_tokens=2, judge=judge, systems=systems)
    assert [source.folder for source in loaded] == [base, judge]


def test_the_run_says_how_many_samples_and_how_long_before_the_first_is_finished(study, base, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "sparsetext")
    monkeypatch.setattr("sparsetext.common.terminal._SECONDS_BETWEEN_LINES", 0)
    study(**TASK, data=SORTED[:3], seeds=2, max_new_tokens=50, systems={"a": {"model": base, "decoder": "top-k:2"}})
    lines = [line for line in caplog.messages if line.startswith(("Samples", "Writing"))]
    assert lines[0] == "Samples to write: 6, each of up to 50 tokens."
    assert re.match(r"Writing: 0%, about \d:\d\d:\d\d left", lines[1])
    assert lines[-1].startswith("Writing: 100%, about 0:00:00 left")
