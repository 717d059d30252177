"""Entmax against every truncation family at one mean support, after a search for entmax's best recipe."""

from experiments.lab import SUPPORT, Lab, Result, decoder_flags, winners

BASELINE = "cross-entropy"
RECIPES = {
    BASELINE: "--alpha 1",
    **{f"alpha-{alpha}": f"--alpha {alpha}" for alpha in (1.1, 1.2, 1.3, 1.5)},
    "alpha-1.2-learned-temperature": "--alpha 1.2 --learn-temperature",
    "alpha-1.2-unlikelihood": "--alpha 1.2 --unlikelihood token",
}
_TIE = 1.001  # among recipes this close, the earliest wins, as it is the simplest


def train_and_tune(lab: Lab, run: tuple[str, str]) -> Result:
    recipe, length = run
    base = "distilbert/distilgpt2" if lab.small else "openai-community/gpt2-medium"
    epochs = {"short": 0.1, "long": 0.3} if lab.small else {"short": 1, "long": 3}
    model = lab.train(
        f"{recipe}-{length}", f"{base} {lab.wikitext('train')} {RECIPES[recipe]} --epochs {epochs[length]}"
    )
    if recipe != BASELINE:
        families = f"--family entmax --alpha {RECIPES[recipe].split()[1]}"
    else:
        families = "--family eta" if length == "short" else "--alpha 1.2"
    validation = f"{lab.wikitext('validation')} --max-tokens {8192 if lab.small else 65_536}"
    return lab.measure(f"{model.name}.tune", f"tune {model} {validation} {families} --match-support {SUPPORT}")


def train_longer_and_test(lab: Lab, recipe: str) -> None:
    tuned = train_and_tune(lab, (recipe, "long"))
    # Supports drift between validation and test text, so eta also runs at a clearly smaller one.
    decoders = decoder_flags([*winners(tuned), *(["eta:1e-4", "softmax"] if recipe == BASELINE else ["entmax"])])
    test = f"{lab.wikitext('test')} {'--max-tokens 32768' if lab.small else ''}"
    lab.measure(f"{recipe}-long.test", f"evaluate {tuned['model']} {test} {decoders} --per-block")


def main() -> None:
    lab = Lab.from_flags("equal-support", __doc__)
    tuned = dict(zip(RECIPES, lab.each(train_and_tune, [(recipe, "short") for recipe in RECIPES]), strict=True))
    scores = {recipe: tuned[recipe]["decoders"][0]["epsilon_perplexity"] for recipe in RECIPES if recipe != BASELINE}
    best = next(recipe for recipe, score in scores.items() if score <= _TIE * min(scores.values()))
    lab.each(train_longer_and_test, [BASELINE, best])


if __name__ == "__main__":
    main()
