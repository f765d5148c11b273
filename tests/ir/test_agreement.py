"""The validator accepts what ptxas does. `python -m tests.ir.agreement` tries far more cases."""

import random
import re
from pathlib import Path

from kaio.ir import isa
from tests import ptxas
from tests.ir.agreement import cases, judges, strictness, sweep
from tests.ir.forms import sample_of

pytestmark = ptxas.required


def check(some):
    disagreements, counts = sweep.compare(some)
    assert [str(each) for each in disagreements] == []
    assert min(counts["both accept"], counts["both refuse"]) > len(some) // 20


def test_a_form_of_each_row_is_legal_from_the_same_target_and_version():
    rng = random.Random(0)
    forms = [form for row in isa.ROWS for form in sample_of(row, 1)]
    check([case for form in forms for case in cases.where_it_begins(cases.legal(form, rng))])


def test_near_misses_of_each_row_get_the_same_verdict():
    rng, some = random.Random(0), []
    for form in (form for row in isa.ROWS for form in sample_of(row, 1)):
        if cases.is_at_home(form):
            specs = rng.choice(form.signatures)
            some += rng.sample([*cases.changed_modifiers(form, rng)], 4)
            some += rng.sample([*cases.changed_counts(form, rng)], 1)
            for at in range(len(specs)):
                some += rng.sample([*cases.changed_operand(form, specs, at)], 3)
    check(some)


def example_of(rule):
    text, _, target = rule.example.partition("  // ")
    mnemonic, _, operands = text.partition(" ")
    return cases.Case(mnemonic, tuple(operands.split(", ")), target or cases.HOME[0])


def test_each_rule_of_strictness_has_an_example_that_only_ptxas_takes():
    for rule in strictness.RULES:
        case = example_of(rule)
        assert judges.ptxas_verdicts([case]) == {case: None}
        assert strictness.excuse(case, judges.kaio_verdict(case) or "") == rule
        assert judges.kaio_verdict(case)


def test_the_docs_list_the_rules_of_strictness():
    page = (
        (Path(__file__).parents[2] / "docs/internals/validator.md").read_text().replace("\\|", "|")
    )
    table = page.partition("## Where it is stricter")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| (.+) \| `", table, re.MULTILINE)
    assert listed == [rule.description for rule in strictness.RULES]
