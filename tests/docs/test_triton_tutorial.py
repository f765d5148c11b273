"""The tutorial's kernels are those of the examples."""

import pytest

from tests.docs.test_docs import ROOT, read


@pytest.mark.parametrize("name", ["softmax", "matmul", "attention"])
def test_the_page_shows_the_examples_kernel(name):
    source = read(ROOT / "examples" / f"fragment_{name}.py")
    kernel = source[source.index("@kaio.kernel") : source.index("def main")]
    assert kernel in read(ROOT / "docs" / "tutorials" / "from-triton.md")
