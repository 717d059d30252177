"""What we need of PyTorch that it gives no public name."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_DESCRIPTIONS = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "requires_grad", "is_cuda")),
    Tensor.size,
    Tensor.dim,
    Tensor.is_floating_point,
}


class LazyTensor(Tensor):
    """It knows its shape, type and device. Any operation that needs its values runs on `computed()`."""

    @classmethod
    def described(cls, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Self:
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)

    def computed(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if func in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, cls.computed, (args, kwargs or {}))
        return func(*args, **kwargs)


def count_of_changes(tensor: Tensor) -> int:
    return tensor._version


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_sharded(model: nn.Module) -> bool:
    return any(getattr(module, "_is_fsdp_managed_module", False) for module in model.modules())


def onednn_linear(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` by oneDNN, which `linear` does not choose in float32."""
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.contiguous(), None, "none", [], "")
