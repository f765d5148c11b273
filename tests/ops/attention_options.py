"""Random calls of attention with any options, and what torch makes of them in f64."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import kaio

torch = pytest.importorskip("torch")

#: Of the largest element of a result or a gradient.
TOLERANCES = {torch.float16: 6e-3, torch.bfloat16: 3e-2, torch.float32: 3e-5, torch.float64: 1e-12}
OPTIONS = "causal window softcap bias sinks score mask masks dropout starts key_lengths pages"


def by_distance(s, at, slopes, documents):
    return s * (1 + 0.1 * at.batch) - slopes[at.head] * abs(at.query - at.key) + 0.01 * s * s


def same_document(at, slopes, documents):
    return (documents[at.query] == documents[at.key]) | (at.key % 211 == 3 * at.batch)


def every_other_head_sees_stripes(at, slopes, documents):
    return (at.key // 150 + at.head) % 2 == 0


class Call:
    """Arguments on the host, in f64, for sequences of the given lengths of queries and of keys."""

    def __init__(self, rng, names, lengths, heads=(2, 1), dims=(16, 16), page_size=16):
        self.rng, self.names, self.lengths, self.page_size = rng, set(names), lengths, page_size
        if "pages" in self.names:
            self.names.add("key_lengths")
        self.options, self.heads = {}, heads[0]
        self._lay_out()
        batch = 1 if "starts" in self.names else len(lengths)
        self.q = 2 * self._normal(batch, heads[0], self.rows, dims[0])
        self.k, self.v = (self._normal(self.pool, heads[1], self.key_rows, dim) for dim in dims)
        self._choose_options((batch, heads[0], self.rows, self.capacity))

    def _normal(self, *shape):
        return torch.tensor(self.rng.standard_normal(shape))

    def _lay_out(self):
        """Find where each sequence's queries are, and the index in `k` of each of its keys."""
        queries, keys = (np.array(each) for each in zip(*self.lengths, strict=True))
        count, names, options = len(queries), self.names, self.options
        room = keys + self.rng.integers(0, 40, count) * ("key_lengths" in names)
        if "starts" in names:
            starts, key_starts = (np.cumsum([n, *x]) for n, x in ((3, queries), (2, room)))
            options["starts"], self.rows = starts.astype(np.int32), starts[-1] + 5
            self.tops, self.lefts = starts[:-1], key_starts[:-1]
            self.pool, self.key_rows = 1, key_starts[-1] + 3
        else:
            self.rows, self.tops, self.lefts = queries[0], [0] * count, [0] * count
            self.pool, self.key_rows = count, room.max()
        if "key_lengths" in names:
            options["key_lengths"] = keys
        self.capacity = self.key_rows
        if "pages" in names:
            most = max(kaio.cdiv(room.max(), self.page_size), 1)
            table = self.rng.permutation(count * most + 2)[2:].reshape(count, most)
            self.places = [
                (table[n, np.arange(each) // self.page_size], np.arange(each) % self.page_size)
                for n, each in enumerate(keys)
            ]
            table[np.arange(most) * self.page_size >= keys[:, None]] = -7  # never looked up
            options["pages"], self.lefts = table.astype(np.int32), [0] * count
            self.pool, self.key_rows = count * most + 2, self.page_size
            self.capacity = most * self.page_size
            return
        if "starts" in names:
            options["key_starts"] = key_starts
        self.places = [
            (np.full(each, n % self.pool), left + np.arange(each))
            for n, (each, left) in enumerate(zip(keys, self.lefts, strict=True))
        ]

    def _choose_options(self, scores):
        rng, names, options = self.rng, self.names, self.options

        def shared():
            return [size if rng.random() < 0.6 else 1 for size in scores]

        longest = max(max(each) for each in self.lengths)
        options["causal"] = "causal" in names
        if "window" in names:
            left, right = (int(each) for each in rng.integers(0, longest // 2 + 2, 2))
            options["window"] = [(left, right), (left, None), (None, right)][rng.integers(3)]
        if "softcap" in names:
            options["softcap"] = 2.5
        if "bias" in names:
            options["bias"] = self._normal(*shared())
        if "sinks" in names:
            options["sinks"] = 2 * self._normal(self.heads)
        if "score" in names:
            options["score"] = by_distance
        if "masks" in names:
            seen = rng.random(shared()) < 0.7
            seen[..., 64:256] = False
            options["mask"] = seen
        elif "mask" in names:
            options["mask"] = [same_document, every_other_head_sees_stripes][rng.integers(2)]
        if callable(options.get("mask")) or "score" in names:
            documents = np.cumsum(rng.random(longest + 1) < 3 / (longest + 1))
            options["operands"] = rng.random(self.heads).astype(np.float32) / longest, documents
        if "dropout" in names:
            options |= {"dropout": 0.25, "seed": int(rng.integers(2**63))}

    def floats(self):
        learned = {name: self.options[name] for name in ("bias", "sinks") if name in self.options}
        return {"q": self.q, "k": self.k, "v": self.v} | learned

    def reference(self, floats):
        """Return the result and the log-sum-exp."""
        q, options = floats["q"], self.options
        out = q.new_zeros(*q.shape[:3], self.v.shape[3])
        sinks = floats.get("sinks", q.new_full((self.heads,), -math.inf))
        lse = sinks[:, None].expand(q.shape[:3]).clone()
        for n, ((queries, keys), (first, third)) in enumerate(zip(self.lengths, self.places)):  # noqa: B905
            batch, rows = n % len(q), slice(self.tops[n], self.tops[n] + queries)
            k, v = (
                floats[name][first, :, third].transpose(0, 1).repeat_interleave(self.group, 0)
                for name in "kv"
            )

            def part(array, batch=batch, rows=rows, left=self.lefts[n], keys=keys):
                whole = torch.as_tensor(array).expand(*q.shape[:3], self.capacity)
                return whole[batch, :, rows, left : left + keys]

            at = SimpleNamespace(batch=n, head=torch.arange(self.heads)[:, None, None])
            at.query, at.key = torch.arange(queries)[:, None], torch.arange(keys)
            scores = self._scores(q[batch, :, rows] @ k.mT / q.shape[3] ** 0.5, at, floats, part)
            logits = torch.cat([scores, sinks[:, None, None].expand(-1, queries, 1)], 2)
            is_empty = (logits == -math.inf).all(2, keepdim=True)
            logits = logits.masked_fill(is_empty, 0)
            weights = logits.softmax(2)[..., :keys] * ~is_empty
            if "dropout" in options:
                weights = weights * kept(options, at) / (1 - options["dropout"])
            out[batch, :, rows] = weights @ v
            lse[batch, :, rows] = logits.logsumexp(2).masked_fill(is_empty[..., 0], -math.inf)
        return out, lse

    @property
    def group(self):
        return self.heads // self.k.shape[1]

    def _scores(self, scores, at, floats, part):
        options, (queries, keys) = self.options, scores.shape[1:]
        operands = [torch.as_tensor(each) for each in options.get("operands", ())]
        operands = [each.double() if each.is_floating_point() else each for each in operands]
        if "softcap" in options:
            scores = options["softcap"] * torch.tanh(scores / options["softcap"])
        if "bias" in options:
            scores = scores + part(floats["bias"])
        if "score" in options:
            scores = options["score"](scores, at, *operands)
        ahead = at.key - (at.query + keys - queries)
        left, right = (math.inf if x is None else x for x in options.get("window", (None, None)))
        seen = (-ahead <= left) & (ahead <= (0 if options["causal"] else right))
        if (mask := options.get("mask")) is not None:
            seen = seen & (mask(at, *operands) if callable(mask) else part(mask))
        return scores.masked_fill(~seen, -math.inf)

    def unused(self):
        """Return booleans for the rows of `k` that no sequence has."""
        found = torch.ones(self.k.shape[0], self.k.shape[2], dtype=torch.bool)
        for place in self.places:
            found[place] = False
        return found[:, None, :, None]


def kept(options, at):
    """Dropout's documented hash, in NumPy."""

    def mixed(word):
        word = (word ^ word >> 16) * 0x85EBCA6B
        return (word ^ word >> 13) * 0xC2B2AE35

    word, parts = np.zeros((1, 1, 1), np.uint32), (at.batch, at.head, at.query)
    for part, salt in zip(parts, kaio.random.bits(options["seed"], 0, size=3), strict=True):
        word = mixed(word + np.asarray(part).astype(np.uint32) ^ np.uint32(salt))
        word ^= word >> 16
    columns = at.key.numpy().astype(np.uint32) * np.uint32(0x9E3779B9)
    return torch.tensor(mixed(word + columns) >= options["dropout"] * 2**32)


def check(call, dtype, place, deterministic=True, with_blocks=False):
    """Compare the results and the gradients, with NaN in each unused row of `k` and `v`."""
    exact = {name: x.to(dtype).double().requires_grad_() for name, x in call.floats().items()}
    needs_grad = "pages" not in call.names
    given = {name: x.detach().to(dtype) for name, x in exact.items()}
    given |= {name: given[name].masked_fill(call.unused(), math.nan) for name in "kv"}
    given = {name: x.to(place).requires_grad_(needs_grad) for name, x in given.items()}

    def placed(x):
        return torch.as_tensor(x, device=place) if isinstance(x, np.ndarray) else x

    options = {name: placed(x) for name, x in call.options.items()}
    options["operands"] = tuple(map(placed, options.get("operands", ())))
    if options["operands"] and dtype is torch.float64:
        options["operands"] = options["operands"][0].double(), options["operands"][1]
    if with_blocks and "mask" in options:
        names = "mask", "starts", "key_starts", "key_lengths", "pages"
        known = {name: options[name] for name in names if name in options}
        operands = options["operands"] if callable(options["mask"]) else ()
        options["blocks"] = kaio.ops.attention_blocks(
            given["q"], given["k"], operands=operands, **known
        )
    made = kaio.ops.attention(**options | given, return_lse=True, deterministic=deterministic)
    wanted = call.reference(exact)
    pairs = dict(zip(("out", "lse"), zip(made, wanted, strict=True), strict=True))
    if needs_grad:
        upstream = [call._normal(*x.shape).to(dtype).double() for x in wanted]
        upstream[1] *= wanted[1].isfinite()
        own = [x.to(y) for x, y in zip(upstream, made, strict=True)]
        found = torch.autograd.grad(made, [*given.values()], own)
        expected = torch.autograd.grad(wanted, [*exact.values()], upstream, materialize_grads=True)
        pairs |= zip(exact, zip(found, expected, strict=True), strict=True)
    for name, (ours, theirs) in pairs.items():
        ours, theirs = ours.detach().double().cpu().numpy(), theirs.detach().numpy()
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        # These are sums of terms that mostly cancel, each with the error of a rounded result.
        terms = (
            call.q[..., 0].numel() / theirs.size if name in ("bias", "sinks") and theirs.size else 1
        )
        bound = TOLERANCES[dtype] * max(largest, math.sqrt(terms))
        np.testing.assert_allclose(ours, theirs, 0, bound, err_msg=name, strict=True)


def random_call(seed, longest):
    rng = np.random.default_rng(seed)
    names = [name for name in OPTIONS.split() if rng.random() < (0.15 if name == "pages" else 0.3)]
    count, sizes = rng.integers(1, 4), [0, 1, 5, longest // 8, longest // 3, longest, longest + 9]
    queries, keys = (rng.choice(sizes[1:], count) for _ in range(2))
    if "starts" in names:
        queries, keys = (rng.choice(sizes, count + 1) for _ in range(2))
    else:
        queries[:] = queries[0]
        keys = (
            rng.choice(sizes, count) if {"key_lengths", "pages"} & {*names} else keys * 0 + keys[0]
        )
    key_heads, dim = rng.choice([1, 2]), rng.choice([64, 128, 64, 128, 40, 256, 13])
    heads = int(key_heads * rng.choice([1, 3])), int(key_heads)
    dims = int(dim), int(dim if rng.random() < 0.8 else 24)
    lengths = [*zip(queries.tolist(), keys.tolist(), strict=True)]
    call = Call(rng, names, lengths, heads, dims, int(rng.choice([16, 16, 1, 5, 24, 256])))
    dtype = [torch.bfloat16, torch.float16] * 3 + [torch.float32, torch.float64]
    return call, dtype[seed % 8], {"deterministic": seed % 3 > 0, "with_blocks": seed % 5 < 2}
