"""A suite's results on a GPU, as one compressed file: a line of JSON, then the arrays' bytes."""

import json
import lzma
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("results")


def save(folder, suite, gpu, results):
    """`results` gives each name the digest of its inputs and its array."""
    index = {name: [digest, array.nbytes] for name, (digest, array) in results.items()}
    head = json.dumps({"gpu": gpu, "results": index}).encode()
    data = b"".join(array.tobytes() for _, array in results.values())
    preset = 9 if len(data) < 1 << 22 else 1
    Path(folder, f"{suite}.xz").write_bytes(lzma.compress(head + b"\n" + data, preset=preset))


def load(folder, suite):
    """Return the digest of the inputs and the bytes of each result, by name."""
    head, _, data = lzma.decompress(Path(folder, f"{suite}.xz").read_bytes()).partition(b"\n")
    results, at = {}, 0
    for name, (digest, nbytes) in json.loads(head)["results"].items():
        results[name] = digest, data[at : at + nbytes]
        at += nbytes
    return results


def differences(case, recorded, device):
    """Run a case, and yield a line for each result that is not as recorded.

    Rows that were not recorded are passed over, so that the instruction table can grow between
    recordings.
    """
    results, digest = case.run(device), case.digest()
    known = [name for name in results if name in recorded]
    if not known or any(recorded[name][0] != digest for name in known):
        yield f"{case.name}: these inputs were not recorded; run python -m tests.hardware.record"
        return
    for name in known:
        got = results[name]
        want = np.frombuffer(recorded[name][1], got.dtype).reshape(got.shape)
        with np.errstate(all="ignore"):
            wrong = np.argwhere(~case.agree(got, want))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            show = hex if got.dtype.kind == "u" else str
            first = f"{list(at)} is {show(got[at])}, and the GPU gave {show(want[at])}"
            yield f"{name}: {len(wrong)} of {got.size} differ; {first}"
