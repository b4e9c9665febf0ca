"""Simulated: the errors that a full GPU raises."""

import pytest
import torch

from models.device import OnDevice


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_a_full_gpu_gives_way_to_the_cpu_for_one_day(error):
    failures = [RuntimeError("shapes differ"), error]

    def is_on_gpu(_, device):
        if device.type == "cuda" and failures:
            raise failures.pop()
        return torch.tensor(device.type == "cuda")

    network = OnDevice(torch.nn.Identity(), torch.device("cuda"))
    assert not network.run(is_on_gpu)
    with pytest.raises(RuntimeError, match="shapes differ"):
        network.run(is_on_gpu)
    assert network.run(is_on_gpu)
