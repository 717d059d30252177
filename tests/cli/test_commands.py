import json
import re
import shlex

import pytest
import torch

import sparsetext
from tests import tiny


def test_the_main_job(cli, base, corpus, tmp_path):
    trained = cli("train", base, "--data", corpus, "--out", tmp_path / "m", "--block-size", 32, "--max-steps", 2)
    assert trained.status == 0
    assert all(word in trained.err for word in ("Calibrated", "loss", "support", "coverage"))

    flags = (
        "generate",
        tmp_path / "m",
        "--prompt",
        "The cat",
        "--seed",
        1,
        "--max-new-tokens",
        3,
        "--decoder",
        "top-k:2",
    )
    sample = json.loads(cli(*flags, "--json").out)
    assert sample["support"] == [2] * len(sample["token_ids"])
    assert cli(*flags).out == f"The cat{sample['text']}\n"
    assert len(cli(*flags, "--samples", 3, "--json").out.splitlines()) == 3

    flags = "evaluate", tmp_path / "m", "--data", corpus, "--decoder", "entmax", "--decoder", "greedy"
    result, table = json.loads(cli(*flags, "--json").out), cli(*flags).out
    assert result["format"] == 1
    for row in result["decoders"]:
        assert f"{row['sparsemax_score']:.4f}" in next(
            line for line in table.splitlines() if line.startswith(row["decoder"])
        )
    assert "reference" in table


def test_the_other_commands_print_their_results(cli, base, trained, corpus, tmp_path):
    chats = tiny.write_lines(tmp_path / "chats.jsonl", tiny.conversations(2))
    data = "--data", corpus, "--max-tokens", 100
    assert "alpha 1.5" in cli("calibrate", base, "--data", corpus, "--out", tmp_path / "m", "--alpha", 1.5).out
    assert "top-k:10 " in cli("tune", trained, *data, "--family", "top-k", "--match-support", 10).out
    assert "Generalised JS 0." in cli("compare", base, trained, *data).out
    assert "distinct-2" in cli("self-play", trained, "--data", chats, "--max-new-tokens", 2).out
    assert "back end      " in cli("env").out


def test_flags_override_the_yaml_file(cli, base, corpus, tmp_path):
    config = tmp_path / "run.yaml"
    lines = [
        f"Model: {base}",
        f"data: [{corpus}]",
        "alpha: 1.5",
        "LR: 1e-3",
        "block-size: 32",
        "epochs: 9",
        "calibrate: no",
    ]
    config.write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    assert cli("train", "--config", config, "--out", tmp_path / "m", "--alpha", 1.3, "--max-steps", 1).status == 0
    run = json.loads((tmp_path / "m/sparsetext-run.json").read_text())["run"]
    expected = {"alpha": 1.3, "lr": 1e-3, "block_size": 32, "max_steps": 1, "calibrate": False}
    assert {key: run[key] for key in expected} == expected
    for text, message in (("alpha: 1.2\nAlpha: 1.3", "twice"), ("alpha: [", "not valid YAML"), ("", "one setting")):
        config.write_text(text)
        assert message in cli("train", "--config", config).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate BASE --data missing.txt", "missing.txt does not exist"),
        ("evaluate BASE --data empty.txt", "is empty"),
        ("evaluate BASE --data latin.txt", "--encoding"),
        ("evaluate BASE --data TEXT --encoding klingon", "Unknown encoding"),
        ("evaluate ./no/such/model --data TEXT", "does not exist"),
        ("evaluate full --data TEXT", "no config.json"),
        ("evaluate BASE --data TEXT --decoder top-p:2", "as in top-p:0.9"),
        ("evaluate BASE --data TEXT --block-size 129", "--block-size 128"),
        ("evaluate BASE --data TEXT --epsilon -1", "epsilon must"),
        ("evaluate BASE --data TEXT --report full/mine.txt", "not overwritten"),
        ("train BASE --data TEXT --out new --alpha 0.5", "at least 1"),
        ("train BASE --data TEXT --out new --alpha nan", "alpha must be a finite number"),
        ("train BASE --data empty.txt --out new", "is empty"),
        ("train BASE --data TEXT --out full", "already holds"),
        ("train BASE --data TEXT --out full --resume", "already holds"),
        ("train BASE --out new", "Missing --data"),
        ("calibrate BASE --data TEXT --out full", "already holds"),
        ("merge BASE --out new", "whole model already"),
        ("demo --out full", "already holds"),
        ("generate BASE", "--prompt"),
        ("generate BASE --prompts missing.txt", "missing.txt"),
        (f"generate BASE --prompt {'z' * 200}", "context of 128"),
        ("report full/mine.txt", "not valid JSON"),
        ("report full/mine.txt --out t.pdf", "End its name in .html"),
        (
            "evaluate BASE --data TEXT --continuations 2 --max-new-tokens 9 --mauve --mauve-model ./full",
            "MAUVE's model",
        ),
        ("generate BASE --prompt A --samples 1000000000", "at most 1,000,000"),
        ("train BASE --data TEXT --out new --lora-rank 1000000000", "at most 4,096"),
        ("train --config deep.yaml", "nested too deeply"),
        ("evaluate BASE --data deep.jsonl", "too deep"),
    ],
)
def test_bad_input_gets_status_2_and_changes_nothing(cli, base, corpus, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "full").mkdir()
    for name, content in {"empty.txt": b"", "latin.txt": b"caf\xe9 au lait", "full/mine.txt": b"mine"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "deep.yaml").write_text("alpha: " + "[" * 2000 + "]" * 2000)
    tiny.write_lines(tmp_path / "deep.jsonl", [{"messages": "[" * 100_000}])
    before = sorted(tmp_path.rglob("*"))
    result = cli(*({"BASE": base, "TEXT": corpus}.get(word, word) for word in command.split()))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "full/mine.txt").read_text() == "mine"


def test_a_batch_too_large_for_memory_gets_a_message(cli, base, corpus, monkeypatch):
    monkeypatch.setattr("transformers.GPT2Model.forward", lambda *_, **__: torch.empty(1 << 60, dtype=torch.uint8))
    result = cli("evaluate", base, "--data", corpus)
    assert (result.status, "Lower --batch-size" in result.err) == (2, True)


def test_text_stays_text_in_the_terminal(cli, base):
    printed = cli("generate", base, "--prompt", "\x1b[2J[bold]:smile:", "--max-new-tokens", 1, "--samples", 2).out
    assert "\\x1b[2J[bold]:smile:" in printed
    assert "\x1b" not in printed


@pytest.mark.slow
def test_the_demo_runs_from_text_to_report(cli, tmp_path, monkeypatch):
    from sparsetext.cli import demo

    training, held_out = (set(text.split("\n")) for text in demo.training_and_held_out())
    assert not training & held_out
    assert len(training) > 5 * len(held_out) > 0
    changes = {
        "MODEL": str(tiny.save(tmp_path / "base", initializer_range=0.8)),
        "STEPS": 2,
        "BLOCK_SIZE": 64,
        "_SCORED_TOKENS": 256,
    }
    for name, value in changes.items():
        monkeypatch.setattr(demo, name, value)
    monkeypatch.chdir(tmp_path)
    result = cli("demo")
    assert result.status == 0
    table = [line.split() for line in result.out.splitlines() if re.match(r"\S+ on \S+  ", line)]
    assert sorted(row[2] for row in table) == ["cross-entropy"] * 4 + ["entmax", "floormax"]
    supports, perplexities = ([float(row[column].replace(",", "")) for row in table] for column in (-1, 3))
    assert supports == pytest.approx([supports[[row[2] for row in table].index("floormax")]] * 6, rel=0.011)
    assert perplexities == sorted(perplexities)
    differences = [float(row[6].replace(",", "")) for row in table[1:]]
    assert differences == pytest.approx([value - perplexities[0] for value in perplexities[1:]], abs=0.011)
    verdict = next(line for line in result.out.splitlines() if "best ε-perplexity" in line)
    assert verdict in (tmp_path / "sparsetext-demo/report.html").read_text(encoding="utf-8")
    writers = re.findall(r"^(\S+), (\S+): When a function", result.out, re.MULTILINE)
    assert [(name, decoder.partition(":")[0]) for name, decoder in writers] == [
        ("floormax", "floormax"),
        ("cross-entropy", "min-p"),
    ]
    text = {"data": [demo.training_and_held_out()[1]], "block_size": 64, "max_tokens": 256}
    ours, rival = (
        sparsetext.evaluate(f"sparsetext-demo/{name}", decoders=[decoder], **text)["decoders"][0]["support_mean"]
        for name, decoder in writers
    )
    assert rival == pytest.approx(ours, rel=0.011)
    runs = [json.loads(path.read_text())["run"] for path in tmp_path.glob("sparsetext-demo/*/sparsetext-run.json")]
    assert len(runs) == 3
    assert len({(run["data"], run["max_steps"], run["lr"], run["seed"]) for run in runs}) == 1
    assert len((result.out + result.err).splitlines()) <= 40
    assert cli(*shlex.split(result.out.splitlines()[-1])[1:], "--max-new-tokens", 2).status == 0
