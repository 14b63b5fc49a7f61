"""A stand-in for CUDA graphs on a CPU: a tape of operations on tensors that stay where they are.

As in a graph, recording has no effect of its own, Python's values are frozen into it, and nothing
can be read from the device or uploaded to it.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dstrain.runtime.replay import RECORDERS

aten = torch.ops.aten
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


class Tape(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.entries, self.overwritten, self.own_memory = [], [], set()
        # A kernel may look at its inputs, as the device does.
        self.is_in_kernel = False

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        inputs = _tensors((arguments, options))
        if operation.overloadpacket in _INDEXING:
            waits = any(index.dtype == torch.bool for index in _tensors(arguments[1]))
        else:
            waits = _WAITS & set(operation.tags) or operation.overloadpacket is aten.is_nonzero
            waits = waits and operation.overloadpacket is not aten.one_hot
        if waits:
            raise RuntimeError(f"{operation} reads from the device while recording")
        if operation is aten.lift_fresh.default and arguments[0].dim():
            raise RuntimeError("a tensor is uploaded while recording")
        names = [each.name for each in operation._schema.arguments]
        given = dict(zip(names, arguments, strict=False)) | options
        written = _tensors(
            [given.get(each.name) for each in operation._schema.arguments if each.is_write]
        )
        if torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **options)
        self.overwritten += [
            (each.data, each.detach().clone())
            for each in written
            if _address(each) not in self.own_memory
        ]
        self.is_in_kernel = True
        try:
            result = operation(*arguments, **options)
        finally:
            self.is_in_kernel = False
        known = set(map(_address, inputs))
        outputs = [None if _address(each) in known else each.data for each in _tensors(result)]
        self.own_memory |= {_address(each) for each in outputs if each is not None}
        if written or any(each is not None for each in outputs):
            frozen = tree_map_only(torch.Tensor, lambda each: each.data, (arguments, options))
            self.entries.append((operation, *frozen, outputs))
        return result

    def replay(self):
        Tape.replays += 1
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for operation, arguments, options, outputs in self.entries:
                results = _tensors(operation(*arguments, **options))
                for output, result in zip(outputs, results, strict=True):
                    if output is not None:
                        output.copy_(result)


@contextmanager
def _record(_sharing):
    tape, random_state = Tape(), torch.get_rng_state()

    def guarded(read):
        def checked(*arguments, **options):
            if not tape.is_in_kernel and _is_on(tape):
                raise RuntimeError(f"{read.__name__} reads from the device while recording")
            return read(*arguments, **options)

        return checked

    try:
        with pytest.MonkeyPatch.context() as patch, tape:
            for name in ("tolist", "numpy"):
                patch.setattr(torch.Tensor, name, guarded(getattr(torch.Tensor, name)))
            yield tape
    finally:
        torch.set_rng_state(random_state)
        with torch.inference_mode():
            for tensor, before in reversed(tape.overwritten):
                tensor.copy_(before)


def _is_on(tape):
    """In this thread: the loader's may do as it likes."""
    return tape in torch.utils._python_dispatch._get_current_dispatch_mode_stack()


@contextmanager
def taped():
    """Within this, a CPU records and replays as a GPU does. `Tape.replays` counts the replays."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RECORDERS, "cpu", _record)
        yield
