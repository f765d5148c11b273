"""`PtxModule`: a module's data, with the validator on top."""

from kaio.ir._nodes import ModuleData


class PtxModule(ModuleData):
    """A PTX module for one target.

    Attributes:
        target: The `Target`, which may be given by name. An unknown name is a `ValidationError`.
        kernels: Its entry points.
        variables: The variables that are declared outside any kernel or function.
        declared_version: For parsed text, its `.version`, to which validation holds it. Equality
            ignores it.
        functions: Its device functions.
        pragmas: The text of each `.pragma` outside a kernel or function.
        debug: The source files and DWARF sections of parsed text whose target has the option
            `debug`.
        declared_sm: For parsed text whose target is before sm_70, that SM. `target` is then sm_70.
            Equality ignores it.
    """

    __slots__ = ()

    def validate(self) -> None:
        """Check that the module is legal PTX, and that its target can run it.

        Raises:
            ValidationError: If it is not. Its `problems` has an entry for each thing that is wrong,
                with the Python or PTX line.
        """
        from kaio.ir._validation._validator import validate  # keeps `import kaio.ir` quick

        validate(self)
