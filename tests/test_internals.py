"""Other libraries' private names are used in one package, and each is still where we look for it."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src/sparsetext"
INTERNALS = SOURCE / "common/internals"
# The private names that we rely on, each under a module whose source defines or uses it.
HOMES = {
    "accelerate.accelerator": ["_original_forward"],
    "accelerate.hooks": ["_hf_hook", "_old_forward"],
    "datasets.arrow_dataset": ["_fingerprint"],
    "torch._inductor.mkldnn_ir": ["_linear_pointwise"],
    "torch._tensor": ["_C"],
    "torch.masked.maskedtensor.core": ["_make_wrapper_subclass"],
    "torch.autograd.grad_mode": ["_version"],
    "torch.distributed.fsdp._fully_shard._fully_shard": ["_is_fsdp_managed_module"],
    "torch.nn.modules.module": ["_backward_hooks", "_forward_hooks", "_forward_pre_hooks"],
    "torch.utils._pytree": ["_pytree"],
    "transformers.generation.configuration_utils": ["_from_model_config", "_get_default_generation_params"],
    "transformers.generation.continuous_batching.continuous_api": ["_run_generation_loop"],
    "transformers.generation.utils": [
        "_prepare_cache_for_generation",
        "_prepare_position_ids_for_generation",
        "_supports_default_dynamic_cache",
        "_update_model_kwargs_for_generation",
    ],
    "transformers.trainer": ["_get_num_items_in_batch", "_load_from_checkpoint", "_save_checkpoint"],
    "transformers.training_args": ["_n_gpu"],
    "transformers.utils.hub": ["_raise_exceptions_for_connection_errors", "_raise_exceptions_for_missing_entries"],
}
LISTED = {name for names in HOMES.values() for name in names}
OF_NAMED_TUPLES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
# Saved models carry a copy of this file, so it can import nothing of ours.
ELSEWHERE = {("stock_generate.py", "_get_default_generation_params")}


def private_names(path):
    """Those that a file uses or overrides, and those that its own classes define."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                defined.add(node.attr)
            case ast.ClassDef(body=members):
                names = {getattr(each, "name", None) or re.match(r"\w*", ast.unparse(each))[0] for each in members}
                used, defined = used | (names & LISTED), defined | (names - LISTED)
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                used.add(name)
            case ast.Call(func=ast.Name(id="getattr" | "hasattr") | ast.Attribute(attr="pop"), args=arguments):
                used |= {each.value for each in arguments if isinstance(getattr(each, "value", None), str)}
            case ast.ImportFrom(module=module, names=names) if not module.startswith("sparsetext"):
                used |= {*module.split("."), *(each.name for each in names)}
    return {name for name in used if re.match("_[a-zA-Z]", name)}, defined


def test_private_names_are_used_only_among_the_internals():
    found = {path: private_names(path) for path in SOURCE.rglob("*.py")}
    ours = OF_NAMED_TUPLES.union(*(defined for _, defined in found.values()))
    foreign = {(path, name) for path, (used, _) in found.items() for name in used - ours}
    assert {(path.name, name) for path, name in foreign if path.parent != INTERNALS} == ELSEWHERE
    assert {name for _, name in foreign} == LISTED


@pytest.mark.parametrize("home", HOMES)
def test_each_is_still_there(home):
    source = f"{home} {inspect.getsource(importlib.import_module(home))}"
    moved = [name for name in HOMES[home] if not re.search(rf"\b{name}\b", source)]
    assert not moved, f"{home} no longer has {moved}. Mend sparsetext.common.internals, or narrow the version range."


def test_the_undocumented_parts_of_continuous_batching_are_still_there():
    from transformers.generation.continuous_batching import continuous_api, scheduler

    source = inspect.getsource(continuous_api) + inspect.getsource(scheduler)
    names = "background_thread_status can_accept_new_requests fatal_error batch_processor block_new_requests"
    moved = [name for name in [*names.split(), "active_requests", "logit_processor"] if f".{name}" not in source]
    assert not moved, f"Continuous batching no longer has {moved}. Mend sparsetext.common.internals."
