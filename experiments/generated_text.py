"""Which decoder writes the best replies? examples/chat-decoders.yaml, judged by its own verdict at equal diversity."""

from experiments.lab import Lab

if __name__ == "__main__":
    lab = Lab.from_flags("generated-text", __doc__, sizes=["small"])
    lab.measure("chat-decoders", f"study examples/chat-decoders.yaml --out {lab.folder / 'chat-decoders'}")
