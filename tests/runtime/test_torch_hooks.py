"""The private parts of torch that launches rest on, held to what kaio needs of them."""

import re
from pathlib import Path

import pytest

import kaio
from kaio._torch_hooks import tensor_guards

torch = pytest.importorskip("torch")

UNLIKE = {
    "stride": lambda x: x[::2],
    "rank": lambda x: x[None],
    "dtype": lambda x: x.view(torch.int32),
    "negative bit": torch._neg_view,
    "device": lambda x: x.to("meta"),
    "requires_grad": lambda x: x.clone().requires_grad_(),
    "class": lambda x: torch.nn.Parameter(x, requires_grad=False),
    "no tensor": lambda x: None,
}


@pytest.mark.parametrize("difference", UNLIKE)
def test_the_guards_tell_tensors_apart_in_all_but_size(difference):
    vector, matrix = torch.ones(4), torch.ones(2, 3)
    guards = tensor_guards([matrix, vector], [False, True])
    assert guards(torch.ones(5, 7).T, vector[1:])
    assert not guards(matrix, UNLIKE[difference](vector))


def test_an_untested_torch_gets_the_public_checks(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "3.0.0")
    assert tensor_guards([torch.ones(4)], [True]) is None


def test_one_file_has_every_private_name():
    private = re.compile(r"(?<![\w.])torch\.(\w+\.)*_[A-Za-z]|\._current_level|_i_will_not")
    # Whether dynamo is loaded is no more than a question to sys.modules.
    texts = {
        path: path.read_text("utf-8").replace('"torch._dynamo" in', "")
        for path in Path(kaio.__file__).parent.rglob("*.py")
    }
    assert [path.name for path, text in texts.items() if private.search(text)] == [
        "_torch_hooks.py"
    ]
