"""Is sparse free, and does training add anything? Four losses on WikiText-2, with two seeds each.

All arms have one precision, one dropout and one budget. Decoders are chosen on validation text with the first seed's
models, at the support of the floormax model, and every model is scored on the same test tokens.

The rules, fixed before the runs:
- The rival is the truncation with the least ε-perplexity on validation text, on the cross-entropy model. An arm is free
  if, in both seeds, its ε-perplexity at that support is at most 1% above the rival's.
- Training adds quality if, in both seeds, the floormax model beats the floormax decoder on the cross-entropy model with
  a paired interval that excludes zero, and by more than the seeds of either arm differ. Otherwise they tie.

The small size also trains distilgpt2 for a whole epoch, with cross-entropy and with floormax. Its rule, fixed before
those runs: the floormax model's ε-perplexity must be within 1% of the cross-entropy model's under the better of eta and
epsilon at equal support, and its plain softmax perplexity within 1% too.
"""

from dataclasses import replace

from experiments.lab import Lab, decoder_flags, winners

SEEDS = 0, 1
ARMS = {
    "cross-entropy": "--alpha 1",
    "floormax": "--distribution floormax:2e-5",
    "entmax-calibrated": "--alpha 1.2",
    "entmax-paper": "--alpha 1.2 --no-calibrate",
}
RIVALS = "epsilon", "eta", "top-k", "top-p", "min-p", "typical", "top-n-sigma", "p-less"
USUAL = "softmax", "greedy", "top-k:50", "top-p:0.9", "min-p:0.1"

Run = tuple[str, int]


def train(lab: Lab, run: Run) -> None:
    arm, seed = run
    base = "openai-community/gpt2 --max-steps 72" if lab.small else "openai-community/gpt2-medium"
    lab.train(f"{arm}-{seed}", f"{base} {lab.wikitext('train')} {ARMS[arm]} --seed {seed}")


def choose_decoders(lab: Lab) -> dict[str, list[str]]:
    def tune(arm: str, flags: str, name: str = "tune") -> dict:
        data = f"{lab.wikitext('validation')} --max-tokens {8192 if lab.small else 65_536}"
        return lab.measure(f"{arm}-0.{name}", f"tune {lab.folder / f'{arm}-0'} {data} {flags}")

    swept = tune("floormax", "--family floormax")["sweep"]
    matched = f"--match-support {next(r['support_mean'] for r in swept if r['decoder'] == 'floormax:2e-5'):.0f}"
    rivals = " ".join(f"--family {family}" for family in (*RIVALS, "floormax"))
    tempered = winners(tune("cross-entropy", "--family softmax --family top-h", "tune-unmatched"))
    chosen = {
        "floormax": ["floormax", "softmax"],
        "cross-entropy": [*winners(tune("cross-entropy", f"{rivals} {matched}")), *USUAL, *tempered],
    }
    for arm in "entmax-calibrated", "entmax-paper":
        chosen[arm] = ["entmax", *winners(tune(arm, f"--family entmax --alpha 1.2 {matched}"))]
    return chosen


def score(lab: Lab, job: tuple[Run, list[str]]) -> None:
    (arm, seed), decoders = job
    limit = "--max-tokens 66048" if lab.small else ""  # 129 blocks, as the first token of each is not scored
    flags = f"{lab.wikitext('test')} {limit} {decoder_flags(decoders)} --per-block"
    lab.measure(f"{arm}-{seed}.test", f"evaluate {lab.folder / f'{arm}-{seed}'} {flags}")


def whole_epoch(lab: Lab, seed: int) -> None:
    dense, sparse = (
        lab.train(f"{arm}-{seed}", f"distilbert/distilgpt2 {lab.wikitext('train')} {ARMS[arm]} --seed {seed}")
        for arm in ("cross-entropy", "floormax")
    )
    validation = f"{lab.wikitext('validation')} --max-tokens 8192"
    support = lab.measure(f"{sparse.name}.validation", f"evaluate {sparse} {validation}")["decoders"][0]["support_mean"]
    rivals = f"--family eta --family epsilon --family floormax --match-support {support:.0f}"
    matched = winners(lab.measure(f"{dense.name}.tune", f"tune {dense} {validation} {rivals}"))
    test = f"{lab.wikitext('test')} --max-tokens 66048 --per-block"
    for model, decoders in ((dense, matched), (sparse, ["floormax"])):
        lab.measure(f"{model.name}.test", f"evaluate {model} {test} {decoder_flags([*decoders, 'softmax'])}")


def main(lab: Lab) -> None:
    runs = [(arm, seed) for seed in SEEDS for arm in ARMS]
    lab.each(train, runs)
    decoders = choose_decoders(lab)
    lab.each(score, [(run, decoders[run[0]]) for run in runs])
    if lab.small:
        replace(lab, recipe="floormax").each(whole_epoch, SEEDS)


if __name__ == "__main__":
    main(Lab.from_flags("language-modelling", __doc__))
