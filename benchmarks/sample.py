"""kaio.ops.sample against torch's sorting, on the same random logits. Needs a GPU."""

import torch
from harness import record

import kaio
from kaio.ops import sample

TOKENS = 128256
BOTH = {"top_k": 50, "top_p": 0.9}
OTHERS = [{"top_k": 50}, {"top_k": 5000}, {"top_p": 0.9}, {}, {"temperature": 0}]


def kept(logits, top_k=None, top_p=None):
    """Return the probabilities of the tokens that are kept, in rank, and their indices."""
    values, order = logits.sort(descending=True, stable=True)
    weights = values[:, :top_k].softmax(-1, torch.promote_types(logits.dtype, torch.float32))
    if top_p is not None:
        weights = weights.masked_fill(weights.cumsum(-1) - weights >= top_p, 0)
    return weights, order


def drawn(weights):
    """This is what `torch.multinomial` does, without its check, which waits for the device."""
    return (weights / torch.empty_like(weights).exponential_()).argmax(-1, keepdim=True)


def by_sorting(logits, temperature=1.0, **limits):
    if temperature == 0:
        return logits.argmax(-1)
    if not limits:
        return drawn(logits.softmax(-1, torch.float32))
    weights, order = kept(logits, **limits)
    return order.gather(-1, drawn(weights))


def by_top_k(logits, top_k, top_p):
    values, order = logits.topk(top_k)
    weights = values.softmax(-1, torch.float32)
    return order.gather(-1, drawn(weights.masked_fill(weights.cumsum(-1) - weights >= top_p, 0)))


def problem(rows, settings, dtype=torch.bfloat16):
    """Check that kaio draws only tokens that f64 keeps, and return the launches."""
    torch.manual_seed(0)
    logits = (3 * torch.randn(rows, TOKENS, device="cuda")).to(dtype)
    launches = {
        "kaio": lambda: sample(logits, seed=0, **settings),
        "torch": lambda: by_sorting(logits, **settings),
    }
    if settings == BOTH:
        launches["topk"] = lambda: by_top_k(logits, **settings)
    weights, order = kept(
        logits.double(), **{"top_k": 1} if "temperature" in settings else settings
    )
    ranks = (order == launches["kaio"]()[:, None]).int().argmax(-1, keepdim=True)
    assert ranks.max() < weights.shape[1] and (weights.gather(-1, ranks) > 0).all()
    return launches


def report(label, launches):
    timings = kaio.benchmark(launches, repeats=50, device=0)
    assert not any(timing.includes_host for timing in timings.values()), timings
    own = timings.pop("kaio").median
    peers = (
        f"{n} {t.median * 1e6:7.1f} us, speed {t.median / own:5.1f}" for n, t in timings.items()
    )
    print(f"{label:52} {own * 1e6:7.1f} us   {'   '.join(peers)}", flush=True)
    return timings["torch"].median / own


def main():
    record("sample over torch's sorting", report(f"64 rows, {BOTH}", problem(64, BOTH)))
    report(f"64 rows of f32, {BOTH}", problem(64, BOTH, torch.float32))
    for rows in 1, 1024:
        report(f"{rows} rows, {BOTH}", problem(rows, BOTH))
    for settings in OTHERS:
        report(f"64 rows, {settings}", problem(64, settings))


if __name__ == "__main__":
    main()
