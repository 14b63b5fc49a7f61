"""Every use of torch's private names. An upgrade may move them, and a test then fails."""

from datetime import timedelta
from typing import Any

import torch

_c10d: Any = torch.distributed.distributed_c10d
copy_each = torch._foreach_copy_


def cpu_has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def cpu_has_fp16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


def set_group_timeout(timeout: timedelta) -> None:
    """A new group takes this, not its parent's, and DeepSpeed makes its groups without one."""
    _c10d.default_pg_timeout = _c10d.default_pg_nccl_timeout = timeout


def default_store() -> Any:
    return _c10d._get_default_store()


def collectives_entered() -> int:
    return sum(group._get_sequence_number_for_group() for group in list(_c10d._world.pg_map))
