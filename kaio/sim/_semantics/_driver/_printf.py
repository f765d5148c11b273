"""C's `printf` formats, as a GPU's driver understands them."""

import math
import re
import struct
from typing import NamedTuple

#: A GPU prints at most this many arguments, and leaves the conversions after them as they are.
MOST_ARGUMENTS = 32
_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t)?([%cdiouxXpeEfFgGaAs])"
)
_INTEGER_BITS = {"hh": 8, "h": 16, None: 32}
_PREFIXES = {"x": "0x", "X": "0X", "p": "0x"}


class Conversion(NamedTuple):
    flags: str
    width: str
    precision: str | None
    length: str | None
    letter: str

    def sizes(self) -> list[int]:
        """Return the bytes in each argument that it takes. The value is the last."""
        narrow = self.letter == "c" or (self.letter in "diouxX" and self.length in _INTEGER_BITS)
        stars = [4] * ((self.width == "*") + (self.precision == "*"))
        return [*stars, 4 if narrow else 8]

    def limits(self, stars: list[int]) -> tuple[int, int | None]:
        """Return the width, negative for padding on the right, and the precision."""
        given = (_signed(star, 32) for star in stars)
        width = next(given) if self.width == "*" else int(self.width or 0)
        if self.precision is None:
            precision = -1
        else:
            precision = next(given) if self.precision == "*" else int(self.precision or 0)
        return -abs(width) if "-" in self.flags else width, None if precision < 0 else precision

    def render(self, stars: list[int], value: int | str) -> str:
        """`value` is the argument's bits, or the string for `%s`."""
        width, precision = self.limits(stars)
        prefix, zeros = "", False
        if isinstance(value, str):
            text = value[:precision]
        elif self.letter == "c":
            text = chr(value % 256)
        elif self.letter == "p" and not value:
            text = "(nil)"
        elif self.letter in "diouxXp":
            (prefix, text), zeros = self._integer(value, precision), precision is None
        else:
            (real,) = struct.unpack("<d", value.to_bytes(8, "little"))
            (prefix, text), zeros = self._real(real, precision), math.isfinite(real)
        if zeros and "0" in self.flags:
            text = text.rjust(width - len(prefix), "0")
        return (prefix + text).rjust(width).ljust(-width)

    def _sign(self, negative: bool) -> str:
        return "-" if negative else "+" if "+" in self.flags else " " * (" " in self.flags)

    def _integer(self, value: int, precision: int | None) -> tuple[str, str]:
        letter = self.letter
        bits = 64 if letter == "p" else _INTEGER_BITS.get(self.length, 64)
        number = _signed(value, bits) if letter in "di" else value % (1 << bits)
        digits = format(abs(number), {"i": "d", "u": "d", "p": "x"}.get(letter, letter))
        digits = digits.lstrip("0").rjust(1 if precision is None else precision, "0")
        if letter in "di":
            return self._sign(number < 0), digits
        marked = "#" in self.flags or letter == "p"
        if marked and letter == "o" and not digits.startswith("0"):
            return "", "0" + digits
        return _PREFIXES.get(letter, "") if marked and number else "", digits

    def _real(self, real: float, precision: int | None) -> tuple[str, str]:
        sign, letter, point = self._sign(math.copysign(1, real) < 0), self.letter, "#" in self.flags
        if letter in "aA" and math.isfinite(real):
            sign, text = sign + "0x", _hexadecimal(abs(real), precision, point)
        else:
            style = "f" if letter in "aA" else letter.lower()
            text = f"%{'#' * point}.{6 if precision is None else precision}{style}" % abs(real)
        return (sign.upper(), text.upper()) if letter.isupper() else (sign, text)


def _signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def _hexadecimal(real: float, precision: int | None, point: bool) -> str:
    mantissa, exponent = real.hex()[2:].split("p")
    digits = mantissa.replace(".", "").ljust(14, "0")
    if precision is None:
        digits = digits[0] + digits[1:].rstrip("0")
    elif precision < 13:
        dropped = 4 * (13 - precision)
        digits = f"{round(int(digits, 16) / (1 << dropped)):0{precision + 1}x}"
    else:
        digits = digits.ljust(precision + 1, "0")
    return f"{digits[0]}{'.' * (point or len(digits) > 1)}{digits[1:]}p{exponent}"


def parse_format(text: str) -> list[str | Conversion]:
    parts: list[str | Conversion] = []
    end = arguments = 0
    for match in _CONVERSION.finditer(text):
        conversion = Conversion(match[1], match[2], match[3], match[4], match[5])
        arguments += len(conversion.sizes()) * (conversion.letter != "%")
        if arguments > MOST_ARGUMENTS:
            break
        parts += text[end : match.start()], "%" if conversion.letter == "%" else conversion
        end = match.end()
    return [*parts, text[end:]]
