import functools
import os

import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


@pytest.fixture
def compiled(place):
    """torch.compile. On a CPU, Inductor takes seconds for each graph, so it is only by request."""
    torch = pytest.importorskip("torch")
    backend = os.environ.get("KAIO_TEST_BACKEND", "aot_eager" if place == "cpu" else "inductor")
    torch.compiler.reset()
    return functools.partial(torch.compile, fullgraph=True, backend=backend)


@pytest.fixture
def jax_device(place):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(place.partition(":")[0])[0]):
        yield jax.config.jax_default_device
