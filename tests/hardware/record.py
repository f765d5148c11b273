"""Records what suites of cases give on a GPU, or holds the simulator to such a recording."""

import argparse
import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import kaio
from tests.hardware import recording, suites

_cases_of = functools.lru_cache(maxsize=1)(suites.cases_of)


def _record_share(suite, wide, device_name, share):
    """Return the device's name, the results of a slice of the cases, and the failures."""
    device, results, failures = kaio.Device(device_name), {}, []
    for case in _cases_of(suite, wide)[share]:
        try:
            digest = case.digest()
            results |= {name: (digest, array) for name, array in case.run(device).items()}
        except kaio.KaioError as error:
            failures.append(f"{case.name}: {error}")
    return device.info().name, results, failures


def _record(suite, args):
    # Each suite has fresh processes, since a fault leaves a process's GPU context unusable.
    record = functools.partial(_record_share, suite, args.wide, args.device)
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        shares = list(pool.map(record, [slice(n, None, args.jobs) for n in range(args.jobs)]))
    results = {name: result for _, share, _ in shares for name, result in share.items()}
    recording.save(args.folder, suite, shares[0][0], dict(sorted(results.items())))
    print(f"{suite}: recorded {len(results)} results on {shares[0][0]}")
    return [failure for _, _, failures in shares for failure in failures]


def _replay(suite, args):
    recorded, device = recording.load(args.folder, suite), kaio.Device("sim")
    cases = _cases_of(suite, args.wide)
    lines = [line for case in cases for line in recording.differences(case, recorded, device)]
    print(f"{suite}: {len(lines)} of {len(recorded)} results differ")
    return lines


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.hardware.record", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"the suites, of: {' '.join(suites.NAMES)}")
    parser.add_argument("--folder", type=Path, help="where the results go, if not to the tests")
    parser.add_argument("--wide", action="store_true", help="far more cases; needs --folder")
    parser.add_argument("--replay", action="store_true", help="compare, and record nothing")
    parser.add_argument("--device", default="cuda:0", help="sim rehearses, and needs --folder")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes compile and run")
    args = parser.parse_args()
    if unknown := set(args.names) - set(suites.NAMES):
        parser.error(f"there is no suite {min(unknown)}")
    if args.folder is None and (args.wide or not args.device.startswith("cuda")):
        parser.error("this would replace the tests' results: give a --folder")
    args.folder = args.folder or recording.FOLDER
    args.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for suite in args.names or suites.NAMES:
        for line in (_replay if args.replay else _record)(suite, args):
            print(line)
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
