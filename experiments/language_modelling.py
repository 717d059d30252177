"""One epoch of WikiText-2, four ways, each scored with every kind of decoder."""

from experiments.lab import SUPPORT, Lab, decoder_flags, winners

TRAININGS = {
    "cross-entropy": "--alpha 1",
    "entmax-calibrated": "--alpha 1.2",
    "unlikelihood": "--alpha 1 --unlikelihood token",
    "entmax-paper": "--alpha 1.2 --no-calibrate",
}


def train_and_score(lab: Lab, name: str) -> None:
    base = "openai-community/gpt2" if lab.small else "openai-community/gpt2-medium"
    model = lab.train(name, f"{base} {lab.wikitext('train')} {TRAININGS[name]}")
    if not name.startswith("entmax"):  # the same weights, and a temperature for entmax decoding
        model = lab.calibrate(model, f"{lab.wikitext('train')} --alpha 1.2")

    tune = f"tune {model} {lab.wikitext('validation')} --max-tokens {8192 if lab.small else 65_536}"
    softmax = winners(lab.measure(f"{name}.tune-softmax", f"{tune} --family softmax"))
    truncated = "--family top-k --family top-p --family eta"
    matched = winners(lab.measure(f"{name}.tune-matched", f"{tune} {truncated} --match-support {SUPPORT}"))

    decoders = decoder_flags([*softmax, "greedy", "top-k:50", "top-p:0.9", *matched, "entmax"])
    limit = "--max-tokens 66048" if lab.small else ""  # 129 blocks, as the first token of each is not scored
    lab.measure(f"{name}.test", f"evaluate {model} {lab.wikitext('test')} {limit} {decoders} --per-block")


if __name__ == "__main__":
    Lab.from_flags("language-modelling", __doc__).each(train_and_score, TRAININGS)
