"""Refuses calls of impure host functions, such as clocks, whose result would be compiled in."""

import contextlib
import dis
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

from kaio.dsl._core._refusal import Refusal
from kaio.dsl._rewrite._user_code import is_untraced

_RANDOM = (
    "would give every thread and every launch the same random numbers\n"
    "Use kaio.random, or draw them on the host and pass them as an argument."
)
_CLOCK = (
    "would give every launch the time at which the kernel was compiled\n"
    'Pass the time as an argument, or read the device\'s with kaio.asm("mov.u64", "%globaltimer").'
)
_SYSTEM = (
    "would read the host's files or system only once, and later launches would miss a change\n"
    "Do that outside the kernel, and capture the result or pass it as an argument."
)

#: Modules that are impure throughout, and the impure functions of others.
_MODULES = {
    **dict.fromkeys(("random", "_random", "secrets", "numpy.random", "cupy.random"), _RANDOM),
    "timeit": _CLOCK,
    **dict.fromkeys(("glob", "subprocess", "socket", "sqlite3", "urllib.request"), _SYSTEM),
}
_FILE_QUERIES = "stat lstat exists isfile isdir is_file is_dir getsize getmtime"
_FUNCTIONS = {
    (module, name): problem
    for problem, modules, names in (
        (_RANDOM, "os posix nt", "urandom getrandom"),
        (_RANDOM, "uuid", "uuid1 uuid4 uuid6 uuid7 uuid8"),
        (_RANDOM, "torch", "seed manual_seed rand randn randint randperm rand_like randn_like"),
        (_CLOCK, "time", "time monotonic perf_counter process_time thread_time clock_gettime"),
        (_CLOCK, "time", "localtime gmtime ctime asctime strftime"),
        (_CLOCK, "datetime", "now utcnow today"),
        (_CLOCK, "os posix nt", "times"),
        (_SYSTEM, "os posix nt genericpath ntpath pathlib", _FILE_QUERIES),
        (_SYSTEM, "os posix nt", "listdir scandir walk read system popen getcwd getloadavg"),
        (_SYSTEM, "pathlib", "read_text read_bytes iterdir glob rglob"),
        (_SYSTEM, "numpy torch", "load loadtxt genfromtxt fromfile memmap"),
        (_SYSTEM, "builtins", "input"),
    )
    for module in modules.split()
    for name in names.split()
}
_OPENERS = ("io", "_io", "pathlib", "gzip", "bz2", "lzma", "codecs")
#: Modules whose functions act on the host in ways that leave no trace in Python's objects.
_WITH_EFFECTS = {
    *("os", "posix", "nt", "sys", "io", "_io", "pathlib", "shutil", "tempfile", "logging"),
    *("warnings", "_warnings", "threading", "_thread", "multiprocessing", "signal", "atexit"),
    *("gc", "time"),
}
_MAKERS = frozenset(["Random", "default_rng", "RandomState", "SeedSequence", "PCG64"])
_BEFORE_CALL = ("PUSH_NULL", "PRECALL")
_GENERATORS = ("Random", "Generator", "RandomState", "BitGenerator", "SeedSequence")


class RandomStateChanged(Refusal):
    """A random generator advanced during an untraced call, perhaps because of another thread."""


def module_of(function: Any) -> str:
    """Return the module that a function or a method comes from."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, ModuleType):
        return str((owner if isinstance(owner, type) else type(owner)).__module__)
    return str(getattr(function, "__module__", None) or type(function).__module__)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def has_effects(function: Any) -> bool:
    """Whether a function may have side effects on the host. Pure paths and locks have none."""
    home = module_of(function)
    if getattr(function, "__qualname__", "").startswith(("PurePath", "lock.", "RLock.")):
        return False
    return home.partition(".")[0] in _WITH_EFFECTS and is_untraced(home)


def is_generator(item: Any) -> bool:
    """Whether this is a random generator."""
    return any(
        base.__name__ in _GENERATORS and base.__module__.startswith(("_random", "numpy.", "torch"))
        for base in type(item).__mro__
    )


def has_system_seed(generator: Any) -> bool:
    """Whether NumPy seeded a generator from the system, which gives it 128 bits."""
    seeds = getattr(getattr(generator, "bit_generator", generator), "seed_seq", None)
    entropy = getattr(seeds, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > 96


def random_refusal(what: str) -> Refusal:
    return Refusal(f"{what} {_RANDOM}")


def _problem(function: Any) -> str | None:
    home, name = module_of(function), name_of(function)
    package = home.partition(".")[0]
    if package not in ("torch", "cupy") and not is_untraced(home):
        return None
    whole = _MODULES.get(package) or _MODULES.get(".".join(home.split(".")[:2]))
    return whole or _FUNCTIONS.get((package, name.removesuffix("_ns")))


def _makes_generator(function: Any) -> bool:
    is_maker = isinstance(function, type) or name_of(function) == "default_rng"
    return is_maker and _problem(function) is _RANDOM and name_of(function) != "SystemRandom"


def refuse_named(function: Any) -> None:
    """Check a function that untraced code names, and so calls with unknown arguments."""
    if (problem := _problem(function)) and not _makes_generator(function):
        raise Refusal(f"{name_of(function)}() {problem}")


def refuse_in_code(code: CodeType) -> None:
    """Check untraced code for what has no function to know it by: `open`, and missing seeds."""
    if _MAKERS.isdisjoint(code.co_names) and "open" not in code.co_names:
        return
    steps = [each for each in dis.get_instructions(code) if each.opname not in _BEFORE_CALL]
    for step, following in itertools.pairwise(steps):
        if step.opname == "LOAD_GLOBAL" and step.argval == "open":
            raise Refusal(f"open() {_SYSTEM}")
        if (following.opname, following.arg) == ("CALL", 0) and str(step.argval) in _MAKERS:
            raise Refusal(f"{step.argval}() {_RANDOM}")


def refuse_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Check a call. A generator that the kernel seeds itself gives the same numbers every time."""
    name, given = name_of(function), [*args, *kwargs.values()]
    problem = _problem(function)
    if name == "open" and module_of(function).partition(".")[0] in _OPENERS:
        mode = kwargs.get("mode", args[1] if args[1:] else "r")
        problem = _SYSTEM if "r" in str(mode) or "+" in str(mode) else None
    elif problem is _RANDOM:
        # A draw from a generator object is judged by `run_untraced`, which knows who owns it.
        subjects = [
            each for each in (getattr(function, "__self__", None), *given) if is_generator(each)
        ]
        seeds = [each for each in given if each is not None and not is_generator(each)]
        if name == "seed":
            problem = None if subjects and seeds else problem
        elif subjects or (seeds and _makes_generator(function)):
            problem = None
    if problem:
        raise Refusal(f"{name}() {problem}")


def _global_states() -> tuple[Any, ...]:
    python, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    return (
        python and python.getstate(),
        numpy and state_of(numpy.get_bit_generator()),
        torch and state_of(torch.default_generator),
    )


def state_of(generator: Any) -> Any:
    """Return something that changes when a generator is drawn from."""
    import pickle

    if type(generator).__module__.startswith("torch"):
        return generator.get_state().numpy().tobytes()
    # Only `SystemRandom` has no state, so any use of it counts as a draw.
    return object() if type(generator).__name__ == "SystemRandom" else pickle.dumps(generator)


@contextlib.contextmanager
def forbid_random_draws(name: str, held: Sequence[tuple[Any, Any]]) -> Iterator[None]:
    """Refuse code that draws from a global generator, or from one of `held`, at any depth."""
    before = _global_states()
    yield
    if any(state_of(generator) != state for generator, state in held):
        raise RandomStateChanged(f"{name}() {_RANDOM}")
    if any(old and old != new for old, new in zip(before, _global_states(), strict=True)):
        raise RandomStateChanged(f"{name}() {_RANDOM}")
