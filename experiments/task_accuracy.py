"""Which decoder solves a task? examples/svamp.yaml, whose rule is the study's own verdict at an equal budget."""

from experiments.lab import Lab

if __name__ == "__main__":
    lab = Lab.from_flags("task-accuracy", __doc__, sizes=["small"])
    lab.measure("svamp", f"study examples/svamp.yaml --out {lab.folder / 'svamp'}")
