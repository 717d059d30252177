"""Generated text: continuations of TinyStories, and replies and self-play on PersonaChat."""

import shlex

from experiments.lab import Lab, decoder_flags

_DECODERS = {"cross-entropy": decoder_flags(["greedy", "top-k:50", "top-p:0.9"]), "entmax": decoder_flags(["entmax"])}
_STORY_END = "<|endoftext|>"
_HELD_OUT_STORIES = 80


def _base(lab: Lab) -> str:
    return "distilbert/distilgpt2" if lab.small else "openai-community/gpt2-medium"


def split_stories(lab: Lab) -> None:
    stories = (lab.data / "tinystories/tinystories_part.txt").read_text(encoding="utf-8").split(_STORY_END)
    lab.folder.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", stories[:-_HELD_OUT_STORIES]), ("test", stories[-_HELD_OUT_STORIES:])):
        (lab.folder / f"stories-{name}.txt").write_text(_STORY_END.join(part), encoding="utf-8")


def stories(lab: Lab, loss: str) -> None:
    files = (f"--data {shlex.quote(str(lab.folder / f'stories-{name}.txt'))}" for name in ("train", "test"))
    train, test = files if lab.small else ["--data roneneldan/TinyStories"] * 2
    budget = "" if lab.small else "--max-steps 20000"
    model = lab.train(f"stories-{loss}", f"{_base(lab)} {train} {budget} --alpha {1.2 if loss == 'entmax' else 1}")
    amount = "--max-tokens 8192 --continuations 64" if lab.small else "--max-tokens 262144 --continuations 1000"
    lab.measure(f"{model.name}.test", f"evaluate {model} {test} {amount} {_DECODERS[loss]}")


def dialogue(lab: Lab, loss: str) -> None:
    files = (lab.file(f"personachat/{name}_self_original_no_cands.txt") for name in ("train_part", "valid"))
    train, test = files if lab.small else ["--data AlekseyKorshuk/persona-chat"] * 2
    budget = "--batch-size 4 --epochs 0.4" if lab.small else "--epochs 3"
    model = lab.train(f"dialogue-{loss}", f"{_base(lab)} {train} {budget} --alpha {1.3 if loss == 'entmax' else 1}")
    amount = "--max-tokens 16384 --continuations 128" if lab.small else "--continuations 7801"
    lab.measure(f"{model.name}.test", f"evaluate {model} {test} {amount} --max-new-tokens 40 {_DECODERS[loss]}")
    count = 16 if lab.small else 1000
    lab.measure(f"{model.name}.self-play", f"self-play {model} {test} --conversations {count} {_DECODERS[loss]}")


def run(lab: Lab, job: tuple[str, str]) -> None:
    {"stories": stories, "dialogue": dialogue}[job[0]](lab, job[1])


def main() -> None:
    lab = Lab.from_flags("stories-and-dialogue", __doc__)
    if lab.small:
        split_stories(lab)
    lab.each(run, [(task, loss) for task in ("dialogue", "stories") for loss in _DECODERS])


if __name__ == "__main__":
    main()
