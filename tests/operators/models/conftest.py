import collections

import pytest

import kaio

OPS = "attention", "rope", "rms_norm", "layer_norm", "silu_gate", "gelu", "cross_entropy"
OPS += "matmul", "grouped_matmul"


@pytest.fixture
def real_attention():
    """Ask for this to keep `kaio.ops.attention` on the simulator too."""


@pytest.fixture
def everywhere(place, monkeypatch, request):
    """Have a GPU use the ops in f32 and at tiny sizes too, as the simulator does.

    Each form of attention takes seconds to compile, so the simulator mostly gets a plain one.
    """
    from tests.operators.models.tiny import plain_attention, torch

    if place == "cpu" and "real_attention" not in request.fixturenames:
        monkeypatch.setattr(kaio.ops, "attention", plain_attention)
    elif place != "cpu":
        floats = torch.bfloat16, torch.float16, torch.float32
        monkeypatch.setattr("kaio._transformers._attention.HALVES", floats)
        monkeypatch.setattr("kaio._transformers._layers.HALVES", floats)
        monkeypatch.setattr("kaio._transformers._layers._MANY_ROWS", 0)
        monkeypatch.setattr("kaio._transformers._layers.pays", lambda *_: True)
        monkeypatch.setattr("kaio._transformers._attention.pays", lambda *_: True)
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture
def calls(everywhere, monkeypatch):
    """The keywords of each call of an op, by its name."""
    seen = collections.defaultdict(list)

    def watch(name, op):
        def watched(*arguments, **options):
            seen[name].append(options)
            return op(*arguments, **options)

        monkeypatch.setattr(kaio.ops, name, watched)

    for name in OPS:
        watch(name, getattr(kaio.ops, name))
    return seen
