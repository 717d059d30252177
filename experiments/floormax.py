"""Is floormax as good as cross-entropy? The same training with each loss, for two seeds.

The rule, fixed before the runs: on test text, the floormax model's ε-perplexity must be within 1% of the
cross-entropy model's under the better of eta and epsilon, at a support matched on validation text. Its plain softmax
perplexity must be within 1% too.
"""

from experiments.lab import Lab, decoder_flags, winners
from experiments.language_modelling import SEEDS

LOSSES = {"cross-entropy": "--alpha 1", "floormax": "--distribution floormax:2e-5"}


def compare_losses(lab: Lab, seed: int) -> None:
    base = "distilbert/distilgpt2" if lab.small else "openai-community/gpt2-medium"
    dense, sparse = (
        lab.train(f"{name}-{seed}", f"{base} {lab.wikitext('train')} {flags} --seed {seed}")
        for name, flags in LOSSES.items()
    )
    validation = f"{lab.wikitext('validation')} --max-tokens {8192 if lab.small else 65_536}"
    support = lab.measure(f"{sparse.name}.validation", f"evaluate {sparse} {validation}")["decoders"][0]["support_mean"]
    rivals = f"--family eta --family epsilon --family floormax --match-support {support:.0f}"
    matched = winners(lab.measure(f"{dense.name}.tune", f"tune {dense} {validation} {rivals}"))
    test = f"{lab.wikitext('test')} {'--max-tokens 66048' if lab.small else ''} --per-block"
    for model, decoders in ((dense, matched), (sparse, ["floormax"])):
        lab.measure(f"{model.name}.test", f"evaluate {model} {test} {decoder_flags([*decoders, 'softmax'])}")


if __name__ == "__main__":
    Lab.from_flags("floormax", __doc__).each(compare_losses, SEEDS)
