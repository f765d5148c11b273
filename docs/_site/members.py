"""A Griffe extension that chooses which members of a class the reference shows."""

import re

import griffe


class PublicMembers(griffe.Extension):
    def on_class(self, *, cls, **_):
        # The class's own entry already shows what its docstring lists under "Attributes".
        listed = re.findall(r"^    (\w+):", cls.docstring.value if cls.docstring else "", re.M)
        hidden = {name for name in listed if name in cls.members and not cls[name].docstring}
        # A traced type, such as a tile, names in `public` all that a kernel can reach.
        if "public" in cls.members:
            public = re.findall(r"\w+", str(cls["public"].value))
            hidden |= cls.members.keys() - {"__init__", *public}
        for name in hidden:
            cls.del_member(name)
