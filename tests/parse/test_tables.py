"""A long list of plain integers is read as one token, and means what it would mean otherwise."""

import pytest

import kaio
from kaio.emit import emit_ptx
from kaio.parse import parse_ptx
from kaio.parse._tokens import Tokens

HEAD = ".version 8.0 .target sm_80 .address_size 64\n"
WORDS = [k * 0x9E3779B97F4A7C15 % 2 ** (k % 65) for k in range(20_001)]
ITEMS = ", ".join(hex(word) if word % 3 or word >> 62 else str(word) for word in WORDS)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_a_table_is_one_token_and_round_trips(bits):
    text = f"{HEAD}.global .b{bits} t[30000] = {{ {ITEMS} }}, after[1] = {{7}};"
    assert len(Tokens(text, "t").all) < 40
    module = parse_ptx(text)
    wanted = b"".join((word % 2**bits).to_bytes(bits // 8, "little") for word in WORDS)
    assert [each.initial for each in module.variables] == [
        wanted,
        (7).to_bytes(bits // 8, "little"),
    ]
    assert parse_ptx(emit_ptx(module)) == module


def test_an_octal_number_in_a_long_list_stays_octal():
    (table,) = parse_ptx(f"{HEAD}.global .u8 t[30000] = {{ {ITEMS}, 010 }};").variables
    assert table.initial[-1] == 8


@pytest.mark.parametrize(
    ("declared", "message"), [(".b32 t[300]", "more than 300"), (".v2 .b32 t[30000]", "expected")]
)
def test_a_table_that_does_not_fit_its_variable(declared, message):
    with pytest.raises(kaio.PtxLoadError, match=message):
        parse_ptx(f"{HEAD}.global {declared} = {{ {ITEMS} }};")
