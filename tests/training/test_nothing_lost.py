import datetime
import errno
import json
import os
import signal

import pytest
import torch

import sparsetext
from sparsetext import InputError, TrainingStopped
from sparsetext.training.trainer import SparseTrainer
from tests import forked, tiny

TEXT = [tiny.text(40)]  # a few steps per epoch, so that runs cross from one to the next
SETTINGS = {"block_size": 32, "max_steps": 9, "lr": 3e-3, "save_steps": 2, "batch_size": 2, "grad_accum": 2}

KILLED_WHILE_SAVING = """
import json, os, signal, sys, torch, sparsetext
save = torch.save
def dying_save(value, path, *args, **kwargs):
    if "checkpoint-6" in str(path) and "optimizer" in str(path):
        open(path, "wb").write(b"half")
        os.kill(os.getpid(), signal.SIGKILL)
    save(value, path, *args, **kwargs)
torch.save = dying_save
model, data, out, settings = json.loads(sys.argv[1])
sparsetext.train(model, data, out, **settings)
"""


def assert_same_as_unbroken(folder, base, **settings):
    sparsetext.train(base, TEXT, folder.with_name("unbroken"), **SETTINGS, **settings)
    torch.testing.assert_close(tiny.weights(folder), tiny.weights(folder.with_name("unbroken")), atol=0, rtol=0)


def before_step(monkeypatch, step, action):
    original = SparseTrainer.get_batch_samples

    def get_batch_samples(trainer, *arguments):
        if trainer.state.global_step + 1 == step:
            action(trainer)
        return original(trainer, *arguments)

    monkeypatch.setattr(SparseTrainer, "get_batch_samples", get_batch_samples)


def interrupt(monkeypatch, base, folder, step=3, **settings):
    with monkeypatch.context() as patch:
        before_step(patch, step, lambda trainer: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match=f"checkpoint-{step} is intact"):
            sparsetext.train(base, TEXT, folder, **SETTINGS, **settings)


def test_only_a_run_that_reached_its_last_step_says_that_it_ended(base, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "sparsetext")
    interrupt(monkeypatch, base, tmp_path / "out")
    assert "Training ended" not in caplog.text
    sparsetext.train(base, TEXT, tmp_path / "out", **SETTINGS, resume=True)
    assert "Training ended" in caplog.text


def test_a_process_killed_in_the_middle_of_a_save_resumes_to_the_same_weights(base, tmp_path):
    out = tmp_path / "out"
    job = json.dumps([str(base), TEXT, str(out), SETTINGS])
    assert forked.run("-c", KILLED_WHILE_SAVING, job).returncode == -signal.SIGKILL
    assert [path.name for path in out.glob("checkpoint-*")] == ["checkpoint-4"]
    assert sparsetext.generate(out, "The", max_new_tokens=2)[0]["decoder"].startswith("entmax:1.2@")
    sparsetext.train(base, TEXT, out, resume=True, **SETTINGS)
    assert_same_as_unbroken(out, base)


@pytest.mark.parametrize(
    ("family", "step", "settings"),
    [
        ("gpt2", 3, {"lora_rank": 2}),
        ("gpt2", 5, {"learn_temperature": True, "unlikelihood": "both", "eval_data": [tiny.text(9, seed=3)]}),
        ("mixtral", 3, {"from_scratch": True}),
        ("gpt2", 9, {}),
        ("gpt2", 3, {"distribution": "floormax:3e-3", "lora_rank": 2, "unlikelihood": "both"}),
    ],
)
@pytest.mark.slow
def test_ctrl_c_saves_and_the_run_resumes_to_the_same_weights(tmp_path, monkeypatch, family, step, settings):
    base = tiny.save(tmp_path / "base", family)
    interrupt(monkeypatch, base, tmp_path / "out", step, **settings)
    sparsetext.train(base, TEXT, tmp_path / "out", resume=True, **SETTINGS, **settings)
    assert_same_as_unbroken(tmp_path / "out", base, **settings)


def test_resuming_with_other_data_or_alpha_is_refused(base, tmp_path, monkeypatch):
    interrupt(monkeypatch, base, tmp_path)
    with pytest.raises(InputError, match="add --resume"):
        sparsetext.train(base, TEXT, tmp_path, **SETTINGS)
    with pytest.raises(InputError, match="other data"):
        sparsetext.train(base, [tiny.text(40, seed=1)], tmp_path, resume=True, **SETTINGS)
    with pytest.raises(InputError, match=r"alpha 1\.2, not 1\.5"):
        sparsetext.train(base, TEXT, tmp_path, resume=True, alpha=1.5, **SETTINGS)
    with pytest.raises(InputError, match="distribution entmax, not floormax"):
        sparsetext.train(base, TEXT, tmp_path, resume=True, distribution="floormax", **SETTINGS)
    assert (tmp_path / "checkpoint-3").is_dir()


def test_a_run_resumes_with_its_own_distribution_and_not_its_models(floormax_trained, tmp_path, monkeypatch):
    """Earlier releases began such a run with no flag."""
    interrupt(monkeypatch, floormax_trained, tmp_path / "out", distribution="entmax")
    assert sparsetext.train(floormax_trained, TEXT, tmp_path / "out", resume=True, **SETTINGS)["alpha"] == 1.2
    assert_same_as_unbroken(tmp_path / "out", floormax_trained, distribution="entmax")


def test_resume_starts_a_new_run_and_leaves_a_finished_one_alone(base, tmp_path):
    first = sparsetext.train(base, TEXT, tmp_path, resume=True, **SETTINGS)
    written = (tmp_path / "model.safetensors").stat().st_mtime_ns
    assert sparsetext.train(base, TEXT, tmp_path, resume=True, **SETTINGS) == first
    assert (tmp_path / "model.safetensors").stat().st_mtime_ns == written


@pytest.mark.parametrize("what", ["loss", "weights"])
def test_a_non_finite_step_stops_with_the_last_good_checkpoint(base, tmp_path, monkeypatch, what):
    def poison(trainer):
        weight = trainer.model.transformer.ln_f.weight
        weight.data.fill_(torch.nan) if what == "loss" else weight.register_hook(lambda grad: grad * torch.nan)

    before_step(monkeypatch, 4, poison)
    with pytest.raises(TrainingStopped, match=rf"{what} \w+ not finite at step 4.*checkpoint-2"):
        sparsetext.train(base, TEXT, tmp_path, **{**SETTINGS, "grad_accum": 1})
    assert all(weight.isfinite().all() for weight in tiny.weights(tmp_path / "checkpoint-2").values())


def test_a_full_disk_stops_with_a_checkpoint_that_resumes(base, tmp_path, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        before_step(patch, 3, lambda trainer: patch.setattr(os, "fsync", no_room))
        with pytest.raises(TrainingStopped, match=r"No space left.*checkpoint-2 is intact"):
            sparsetext.train(base, TEXT, tmp_path / "out", **SETTINGS)
    assert not (tmp_path / "out/.partial").exists()
    sparsetext.train(base, TEXT, tmp_path / "out", resume=True, **SETTINGS)
    assert_same_as_unbroken(tmp_path / "out", base)


def test_a_sharded_save_that_fails_stops_clearly(base, tmp_path, monkeypatch):
    from torch.distributed.checkpoint import CheckpointException

    def no_room(*arguments, **options):
        raise CheckpointException("write", {0: (OSError(errno.ENOSPC, "No space left on device"), [])})

    before_step(monkeypatch, 3, lambda trainer: monkeypatch.setattr(trainer, "save_model", no_room))
    with pytest.raises(TrainingStopped, match="checkpoint-2 is intact"):
        sparsetext.train(base, TEXT, tmp_path, **SETTINGS)


def test_finite_weights_that_overflow_do_not_replace_the_last_good_checkpoint(base, tmp_path, monkeypatch):
    def overflow(trainer):
        step = trainer.optimizer.step
        trainer.optimizer.step = lambda: (step(), trainer.model.transformer.wpe.weight.data.mul_(1e30))

    before_step(monkeypatch, 4, overflow)
    with pytest.raises(TrainingStopped, match="checkpoint-2"):
        sparsetext.train(base, TEXT, tmp_path, **SETTINGS)
    assert sparsetext.generate(tmp_path, "The", max_new_tokens=2)[0]["token_ids"]


def test_a_second_writer_is_refused_and_a_refused_job_leaves_nothing(base, tmp_path):
    def text():
        with pytest.raises(InputError, match="Another job is writing"):
            sparsetext.calibrate(base, TEXT, tmp_path / "out")
        yield TEXT[0]

    assert sparsetext.train(base, text(), tmp_path / "out", **SETTINGS)["steps"] == 9
    with pytest.raises(InputError, match="does not exist"):
        sparsetext.train(base, tmp_path / "missing.txt", tmp_path / "a" / "b")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_run_resumes_under_another_spelling_of_its_model_and_on_another_day(tmp_path, monkeypatch):
    class Tomorrow(datetime.date):
        today = classmethod(lambda cls: datetime.date.fromordinal(datetime.datetime.now().toordinal() + 1))

    class Later(datetime.datetime):
        now = classmethod(lambda cls: datetime.datetime.now() + datetime.timedelta(1))

    base, chats = tiny.save(tmp_path / "base", vocab_size=tiny.VOCABULARY + 2), tiny.conversations()
    tiny.chat_tokenizer("{{ strftime_now('%d %b') }}" + tiny.chat_tokenizer().chat_template).save_pretrained(base)
    settings = {**SETTINGS, "block_size": 128, "resume": True}
    with monkeypatch.context() as patch:
        before_step(patch, 3, lambda trainer: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            sparsetext.train(str(base), chats, tmp_path / "out", **settings)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Later)
    for module in ("training.run_folder", "data.prepared", "data.template"):
        monkeypatch.setattr(f"sparsetext.{module}.date", Tomorrow)
    assert sparsetext.train(f"{base}/", chats, tmp_path / "out", **settings)["steps"] == 9
