"""Every op has a full docstring, and its `>>>` example runs and prints what it shows."""

import doctest
import inspect
import re

import pytest

import kaio

OPS = {name: getattr(kaio.ops, name) for name in kaio.ops.__all__} | {
    "elementwise": kaio.elementwise
}


@pytest.mark.parametrize("name", OPS)
def test_the_example_is_right(name):
    test = doctest.DocTestParser().get_doctest(OPS[name].__doc__, {}, name, name, 0)
    assert any(example.want for example in test.examples), f"{name} has no example with output"
    report = []
    result = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.sim
@pytest.mark.parametrize("name", [name for name, op in OPS.items() if inspect.isfunction(op)])
def test_every_argument_the_result_and_the_errors_are_described(name):
    sections = r"Args:\n(.*)\nReturns:\n.*\nRaises:\n"
    found = re.search(sections, inspect.getdoc(OPS[name]), re.DOTALL)
    assert found, f"{name} needs Args, Returns and Raises"
    described = re.findall(r"^    (\w+):", found[1], re.MULTILINE)
    assert described == list(inspect.signature(OPS[name]).parameters)
