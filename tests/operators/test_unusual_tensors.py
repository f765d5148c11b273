"""A custom op names the tensor that it can't read, before torch fails on it in some other way."""

import pytest

import kaio
from tests.operators import kernels

torch = pytest.importorskip("torch")


@pytest.fixture(params=["x", lambda c: torch.empty(4)], ids=["like", "function"])
def scale(request):
    return kaio.torch.custom_op(kernels.scale, over=kernels.length, outputs={"y": request.param})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make", [lambda x: x.to_sparse(), lambda x: torch.nested.nested_tensor([x])]
)
def test_sparse_and_nested_tensors(scale, make):
    with pytest.raises(kaio.ArgumentError, match="scale: argument 'x' is a sparse or nested"):
        scale(make(torch.ones(4)), 2.0)


def test_the_batched_tensors_of_vmap(scale):
    x = torch.arange(8.0).reshape(2, 4)
    assert torch.vmap(lambda x: scale(x, 2.0))(x).equal(2 * x)


def test_an_error_of_the_users_own_function_is_left_as_it_is():
    def fail(c):
        raise RuntimeError("mine")

    op = kaio.torch.custom_op(kernels.scale, over=fail, outputs={"y": "x"})
    with pytest.raises(RuntimeError, match="mine"):
        op(torch.ones(4), 2.0)
