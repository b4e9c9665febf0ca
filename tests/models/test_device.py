"""Simulated: the errors that a full GPU raises."""

import pytest
import torch

from models.device import WithFallback


class Stub:
    history_days = 3
    has_best = False

    def __init__(self, device, failures):
        self.device, self.failures = device, failures

    def estimate(self, *_):
        if self.device.type == "cuda" and self.failures:
            raise self.failures.pop()
        return self.device.type


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_gpu_gives_way_to_the_cpu_for_one_batch(error):
    failures = [RuntimeError("shapes differ"), error]
    model = WithFallback(lambda device: Stub(device, failures), torch.device("cuda"))
    assert model.estimate(None, None) == "cpu"
    with pytest.raises(RuntimeError, match="shapes differ"):
        model.estimate(None, None)
    assert model.estimate(None, None) == "cuda"
