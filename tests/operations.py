"""Counting PyTorch's operations. On a GPU each one is a launch, so a loop shows on any machine."""

from torch.utils._python_dispatch import TorchDispatchMode


class count_operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += not function.is_view
        return function(*args, **(kwargs or {}))
