"""A CUDA graph's rules, on a CPU.

Recording notes every operator with the very tensors that it was given, and then undoes its effects.
Replaying runs those operators again, and no Python of the recorded function. So a count that is
kept in Python, or a tensor that is replaced and not written to, goes wrong as it would on a GPU.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from offbeat.components import devices
from offbeat.components.kernels import cuda_graphs as graphs

READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, tensors = kwargs or {}, _tensors((args, kwargs))
        indexes = operator.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_)
        masks = indexes and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if masks or (READS & set(operator.tags) and not indexes):
            raise RuntimeError(f"{operator} waits for the device")
        if operator.overloadpacket is torch.ops.aten.normal and len(tensors) == 2:
            raise RuntimeError("normal checks its scale on the host")
        # Compiling folds away TanhNormal's bounds of ±1.
        if operator is torch.ops.aten.lift_fresh.default and not _is_bound(args[0]):
            raise RuntimeError("a tensor is copied from the host")
        if operator._schema.is_mutable:
            self.overwritten += [(tensor, tensor.clone()) for tensor in tensors]
        result = operator(*args, **kwargs)
        if operator.namespace != "profiler" and torch.Tag.inplace_view not in operator.tags:
            self.calls.append((operator, args, kwargs, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, result in self.calls:
            for held, new in zip(
                _tensors(result), _tensors(operator(*args, **kwargs)), strict=True
            ):
                if held.data_ptr() != new.data_ptr():
                    held.data.copy_(new)


def _is_bound(tensor):
    return tensor.ndim == 0 and tensor.is_floating_point() and abs(tensor) == 1


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@contextmanager
def _recording(generators):
    states = [(own, own.get_state()) for own in (torch.default_generator, *generators)]
    tape = _Tape()
    try:
        with tape, mock.patch.object(torch.Tensor, "tolist", side_effect=RuntimeError("tolist")):
            yield tape.replay
    finally:
        for tensor, before in reversed(tape.overwritten):
            if not torch.equal(tensor, before):
                tensor.data.copy_(before)
        for generator, state in states:
            generator.set_state(state)


def act_as_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "on_host", lambda _: False)
    recorder = SimpleNamespace(recording=_recording, aside=nullcontext)
    monkeypatch.setattr(graphs, "recorder_for", lambda _: recorder)
    # TanhNormal reads its own bounds, unless it is compiled or knows of the recording.
    monkeypatch.setattr(
        "torchrl.modules.distributions.continuous.safe_is_current_stream_capturing", lambda: True
    )
