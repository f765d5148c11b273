"""The module class that users hold."""

from kaio.ir._nodes import ModuleData


class PtxModule(ModuleData):
    """A PTX module for one target."""

    __slots__ = ()

    def validate(self) -> None:
        """Raise ValidationError, listing every problem, unless the target can run this module."""
        from kaio.ir._validation._validator import validate  # keeps `import kaio.ir` quick

        validate(self)
