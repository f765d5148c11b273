"""The backwards of softmax and the norms, the losses and rope, against torch.

Each case has a process of its own, so that all compile at once. They take turns at the GPU. The
checks in f64 need most of an H200's memory.
"""

import contextlib
import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F

import kaio
from kaio import ops

EPS = 1e-5
SHAPES = [(131072, 1024), (32768, 4096), (8192, 16384)]
TOKENS, CLASSES, WIDTH = 8192, 128256, 4096
#: The error of a gradient, relative in the 2-norm, that a few roundings to bf16 explain.
TOLERANCE = 6e-3


def turned(q, k, cos, sin):
    halves = (x.chunk(2, -1) for x in (q, k))
    return tuple(
        torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(q.dtype) for a, b in halves
    )


def loss(logits, targets):
    """Like kaio's, this loss is at least an f32."""
    return F.cross_entropy(logits.to(torch.promote_types(logits.dtype, torch.float32)), targets)


#: kaio's function and torch's.
FUNCTIONS = {
    "softmax": (ops.softmax, lambda x: x.softmax(-1)),
    "rms_norm": (lambda *x: ops.rms_norm(*x, EPS), lambda x, w: F.rms_norm(x, w.shape, w, EPS)),
    "layer_norm": (ops.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b, EPS)),
    "rope": (ops.rope, turned),
    "cross_entropy": (ops.cross_entropy, loss),
    "linear_cross_entropy": (ops.linear_cross_entropy, lambda x, w, t: loss(x @ w.T, t)),
}


def normal(shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def arguments(name, shape):
    """Return the arguments that get gradients, and the others."""
    if name == "rope":
        angles = torch.randn(shape[2], shape[3] // 2, device="cuda")
        return [normal(shape), normal((shape[0], 8, *shape[2:]))], [angles.cos(), angles.sin()]
    if "entropy" in name:
        weight = [normal((CLASSES, WIDTH)) * WIDTH**-0.5] if "linear" in name else []
        return [normal(shape), *weight], [torch.randint(CLASSES, shape[:1], device="cuda")]
    parameters = ["softmax", "rms_norm", "layer_norm"].index(name)
    return [normal(shape), *(normal(shape[1]) for _ in range(parameters))], []


def gradients(function, inputs, others, upstream):
    return torch.autograd.grad(function(*inputs, *others), inputs, upstream)


def check(name, inputs, others, upstream):
    own, reference = FUNCTIONS[name]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    found = gradients(own, inputs, others, upstream)
    expected = gradients(reference, exact, others, upstream and [g.double() for g in upstream])
    for made, right in zip(found, expected, strict=True):
        assert (error := (made - right).norm() / right.norm()) < TOLERANCE, (name, error)
    assert all(map(torch.equal, found, gradients(own, inputs, others, upstream))), name


def extra_bytes(call):
    """Return the peak of memory in a call, beyond its inputs and the gradients that it returns."""
    torch.cuda.reset_peak_memory_stats()
    before, made = torch.cuda.memory_allocated(), call()
    return torch.cuda.max_memory_allocated() - before - sum(each.nbytes for each in made)


@contextlib.contextmanager
def alone():
    with gpu:
        try:
            yield
        finally:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()


def timed_call(function, inputs, others, upstream):
    """Return the backward alone, or for a loss the forward and backward, once it has run."""
    call = functools.partial(gradients, function, inputs, others, None)
    if upstream:
        made = function(*inputs, *others)
        call = functools.partial(torch.autograd.grad, made, inputs, upstream, retain_graph=True)
    call()
    return call


def measure(case):
    name, (own, eager) = case[0], FUNCTIONS[case[0]]
    try:
        torch.manual_seed(0)
        inputs, others = arguments(*case)
        results = inputs[: 1 + (name == "rope")]
        upstream = None if "entropy" in name else [normal(x.shape) for x in results]
        given = [x.requires_grad_() for x in inputs], others, upstream
        calls = {"kaio": timed_call(own, *given), "eager": timed_call(eager, *given)}
        torch.cuda.empty_cache()
        # Importing this starts CUDA, so it must wait until after the fork.
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner as Tuner

        with alone():
            check(name, *given)
    finally:
        next_phase.wait()
    try:
        # torch.compile times its candidate kernels, and must not be disturbed while it does.
        Tuner.benchmark_all_configs = alone()(Tuner.benchmark_all_configs)
        compiled = torch.compile(eager, dynamic=False)
        torch._functorch.config.donated_buffer = not upstream  # it rules out retain_graph
        calls["compiled"] = timed_call(compiled, *given)
        torch.cuda.synchronize()
    finally:
        next_phase.wait()
    with alone():
        timings = kaio.benchmark(calls, repeats=15 if "linear" in name else 30, device=0)
        if any(timing.includes_host for timing in timings.values()):
            print("These times include the host's:", case, timings)
        return [(timings[label].median, extra_bytes(call)) for label, call in calls.items()]


if __name__ == "__main__":
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    cases = [(name, shape) for name in ("softmax", "rms_norm", "layer_norm") for shape in SHAPES]
    cases += [("rms_norm", (32768, 4095)), ("layer_norm", (32768, 4095))]
    cases += [("rope", (4, 32, 4096, 128)), ("cross_entropy", (TOKENS, CLASSES))]
    cases += [("linear_cross_entropy", (TOKENS, WIDTH))]
    # Forking is safe, as this process never starts CUDA.
    context = multiprocessing.get_context("fork")
    next_phase, gpu = context.Barrier(len(cases)), context.RLock()
    print("Microseconds of kaio, eager and compiled; speed over the best; their extra MB")
    with ProcessPoolExecutor(len(cases), context) as pool:
        for (name, shape), job in [(case, pool.submit(measure, case)) for case in cases]:
            if error := job.exception():
                print("FAILED", name, shape, repr(error))
                continue
            times, peaks = zip(*job.result(), strict=True)
            ratio, megabytes = min(times[1:]) / times[0], (f"{n / 1e6:6.0f}" for n in peaks)
            print(*(f"{t * 1e6:8.1f}" for t in times), f" {ratio:.3f} ", *megabytes, name, shape)
