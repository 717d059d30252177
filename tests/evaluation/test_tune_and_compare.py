import pytest
import torch
from scipy import stats

import sparsetext
from sparsetext import InputError
from sparsetext.studies.tuning.sweeps import SWEPT
from tests import tiny, truth

TEXT = [tiny.text(20, seed=7)]


@pytest.mark.parametrize(("metric", "pick"), [("js", min), ("sparsemax-score", max)])
def test_tune_picks_each_familys_best_in_one_pass(trained, metric, pick):
    pair, passes = sparsetext.load(trained), []
    pair[0].register_forward_hook(lambda *_: passes.append(1))
    result = sparsetext.tune(pair, TEXT, metric=metric, max_tokens=100)
    key = result["metric"]
    assert len(passes) == result["blocks"]
    assert sorted(row["family"] for row in result["decoders"]) == sorted(SWEPT)
    for row in result["decoders"]:
        assert row[key] == pick(other[key] for other in result["sweep"] if other["family"] == row["family"])
    again = sparsetext.evaluate(pair, TEXT, decoders=[row["decoder"] for row in result["decoders"]], max_tokens=100)
    assert [row[key] for row in again["decoders"]] == pytest.approx([row[key] for row in result["decoders"]])


def test_tune_matches_every_family_to_one_support():
    pair = tiny.model(initializer_range=0.5), tiny.tokenizer()
    result = sparsetext.tune(pair, TEXT, match_support=40, alphas=[1.3])
    assert len(result["decoders"]) == len(SWEPT) - 1
    assert [row["support_mean"] for row in result["decoders"]] == pytest.approx([40] * (len(SWEPT) - 1), rel=0.011)
    assert next(row["decoder"] for row in result["decoders"] if row["family"] == "entmax").startswith("entmax:1.3@")


def test_a_support_that_a_family_cannot_reach_is_reported(trained, caplog):
    (row,) = sparsetext.tune(trained, TEXT, families=["eta"], match_support=1)["decoders"]
    assert 1 < row["support_mean"] < tiny.VOCABULARY
    assert "eta comes no nearer" in caplog.text


def test_compare_gives_the_generalised_js_and_the_worst_passages(base, trained):
    result = sparsetext.compare(
        [base, trained, base], TEXT, decoders=["softmax", "entmax:1.5@1", "greedy"], max_tokens=90
    )
    tokens = torch.tensor([tiny.tokenizer()(TEXT[0]).input_ids[:90]])
    first, second = (sparsetext.load(folder)[0](tokens).logits[0, :-1].detach().double() for folder in (base, trained))
    greedy = torch.nn.functional.one_hot(first.argmax(-1), tiny.VOCABULARY).double()
    p = torch.stack([first.softmax(-1), truth.entmax(second, 1.5), greedy]).numpy()
    js = stats.entropy(p, p.mean(0, keepdims=True), axis=-1).mean(0)
    assert result["js"] == pytest.approx(js.mean(), abs=1e-5)
    means = [passage["js"] for passage in result["passages"]]
    assert len(means) > 2
    assert means == sorted(means, reverse=True)
    assert all(passage["text"] in TEXT[0] for passage in result["passages"])
    assert max(passage["worst"]["js"] for passage in result["passages"]) == pytest.approx(js.max(), abs=1e-5)
    assert len(result["passages"][0]["worst"]["top_tokens"][2]) == 1


def test_compare_refuses_different_vocabularies(base):
    other = tiny.tokenizer()
    other.add_tokens(["novel"])
    with pytest.raises(InputError, match="different vocabularies"):
        sparsetext.compare([base, (tiny.model(), other)], TEXT)
