"""Which floor should a floormax model write with? The trial's model continues test text for 100 tokens."""

from experiments.lab import Lab
from experiments.paper_trial import train

FLOORS = 2e-5, 3e-4, 0.003, 0.01, 0.03

if __name__ == "__main__":
    lab = Lab.from_flags("paper-trial", __doc__, sizes=["small"])
    system = {"model": train(lab, "floormax").name, "decoder": [f"floormax:{floor}" for floor in FLOORS]}
    data = lab.from_folder("wikitext-2-raw/wiki.test.raw")
    lab.study("floors", {"data": data, "prompts": 32, "max-new-tokens": 100, "systems": {"floormax": system}})
