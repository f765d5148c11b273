"""Every example checks its own result. These run them as scripts, and on awkward sizes."""

import os
import runpy
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import kaio
from tests.operators.conftest import compiled  # noqa: F401
from tests.runtime.support import run_python

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


IN_ONE_PROCESS = sorted(set(EXAMPLES.glob("*.py")) - {EXAMPLES / "dask_cluster.py"})


def test_the_llama_layer_compiles_as_one_graph(request):
    compile_whole = request.getfixturevalue("compiled")
    example, on_gpu = load("llama_layer"), os.environ["KAIO_DEVICE"].startswith("cuda")
    sizes = example["Sizes"](64, 4, 2, 16, 96)
    inputs = example["random_inputs"](sizes, 2, 1, 7, "cuda" if on_gpu else "cpu")
    example["check"](compile_whole(example["kaio_layer"]), *inputs)


def test_generation_has_the_logits_of_a_model_with_no_cache(device):
    """The second sequence enters a new page, and in the second run the first one stops early."""
    example = load("generate")
    model = example["random_model"](device, kaio.f16, layers=2)
    prompts, steps = [[7], [*range(15)], [3, 1, 4]], []
    generator = example["Generator"](model, prompts, 3, temperature=0)
    for step in (generator.prefill, generator.graph.replay, generator.graph.replay):
        step()
        steps.append(generator.logits.to_host())
    made = np.argmax(steps, -1).T.tolist()
    for n, prompt in enumerate(prompts):
        expected = example["numpy_logits"](model, prompt + made[n][:-1])[-3:]
        np.testing.assert_allclose(np.array(steps)[:, n], expected, atol=0.02)

    stop = made[0][0]
    generator = example["Generator"](model, prompts, 2, stop, temperature=0)
    generator.prefill()
    assert generator.decode() == [row[: 1 if row[0] == stop else 2] for row in made]


def test_dask_workers_run_a_kernel():
    pytest.importorskip("dask.distributed")
    result = run_python(EXAMPLES / "dask_cluster.py", KAIO_DEVICE=os.environ["KAIO_DEVICE"])
    assert result.stdout == "Below 4000, 3711 takes the most Collatz steps: 237\n"


@pytest.mark.parametrize("script", IN_ONE_PROCESS, ids=lambda path: path.stem)
def test_runs_as_a_script(script, tmp_path, monkeypatch, capsys, request):
    if script.stem.startswith("hopper_"):
        request.getfixturevalue("hopper")
    arguments = ["picture.png"] if script.stem == "mandelbrot" else []
    flags = ["--small"] if script.stem.startswith("llama_") and pytest.importorskip("torch") else []
    if script.stem == "fit_cloth":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), *arguments, *flags])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == arguments


SIZES = {
    "silu_gate": [(1,), (257,)],
    "softmax": [(1, 1), (3, 255), (2, 257), (2, 2309)],
    "matmul": [(1, 1, 1), (17, 33, 15), (16, 32, 48), (3, 2, 0)],
    "fragment_softmax": [(1, 1), (2, 2309)],
    "fragment_matmul": [(1, 1, 1), (17, 33, 15), (3, 8, 0)],
    "fragment_attention": [(1, 1, 16), (1, 65, 24)],
    "histogram": [(0,), (1,), (8193,)],
    "prefix_sum": [(0,), (1,), (256,), (257,), (65_537,)],
    "nbody": [(1,), (128,), (129,)],
    "heat": [(1, 1, 2), (3, 3, 1), (9, 33, 3), (34, 7, 4)],
    "monte_carlo": [(1,), (999,), (16_385,)],
}


@pytest.mark.parametrize("name", SIZES)
def test_is_right_on_any_size(name):
    main = load(name)["main"]
    for sizes in SIZES[name]:
        main(*sizes)


def test_softmax_takes_strided_rows_with_masked_entries():
    x = np.random.default_rng(0).normal(-1000, 1, (300, 3)).astype(np.float32).T
    x[:, ::2] = -np.inf
    out = np.empty_like(x)
    load("softmax")["softmax"][3, 256](x, out)
    powers = np.exp(x.astype(np.float64) + 1000)
    np.testing.assert_allclose(out, powers / powers.sum(axis=1, keepdims=True), rtol=1e-5)


def test_mandelbrot_writes_a_valid_png(tmp_path):
    width, height = 37, 21
    load("mandelbrot")["main"](tmp_path / "small.png", width, height)
    data = (tmp_path / "small.png").read_bytes()
    assert data.startswith(b"\x89PNG\r\n\x1a\n")

    chunks, rest = {}, data[8:]
    while rest:
        end = 8 + int.from_bytes(rest[:4])
        assert zlib.crc32(rest[4:end]) == int.from_bytes(rest[end : end + 4])
        chunks[rest[4:8]], rest = rest[8:end], rest[end + 4 :]
    assert list(chunks) == [b"IHDR", b"IDAT", b"IEND"]
    assert struct.unpack(">II", chunks[b"IHDR"][:8]) == (width, height)

    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, -1)
    pixels = rows[:, 1:].reshape(height, width, 3)
    assert not pixels[10, 26].any()  # the origin is in the set
    assert pixels[0, 0].tolist() == [0, 7, 60]  # a corner escapes at once
