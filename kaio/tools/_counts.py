"""What a kernel, or a line of it, did in one launch."""

from attrs import frozen


@frozen(kw_only=True)
class Counts:
    #: PTX instructions, counted once for each warp that ran them, and once for each thread.
    instructions: int = 0
    thread_instructions: int = 0
    #: Conditional jumps and returns of a warp, and those at which its threads parted.
    branches: int = 0
    divergent_branches: int = 0
    #: The 32-byte sectors of global memory that warps asked for, and the bytes used of them.
    load_sectors: int = 0
    load_bytes: int = 0
    store_sectors: int = 0
    store_bytes: int = 0
    #: Passes over the banks of shared memory, and those that only bank conflicts made necessary.
    shared_wavefronts: int = 0
    load_conflicts: int = 0
    store_conflicts: int = 0

    @property
    def active_threads(self) -> float:
        """The mean number of a warp's threads that run an instruction together."""
        return self.thread_instructions / self.instructions if self.instructions else 0.0

    @property
    def sectors(self) -> int:
        return self.load_sectors + self.store_sectors

    @property
    def bytes_used(self) -> int:
        return self.load_bytes + self.store_bytes

    @property
    def sector_use(self) -> float:
        """The bytes used over the bytes moved. It is 1 if no sector was moved in vain."""
        from kaio.sim import SECTOR_BYTES

        return self.bytes_used / (SECTOR_BYTES * self.sectors) if self.sectors else 1.0

    @property
    def bank_conflicts(self) -> int:
        return self.load_conflicts + self.store_conflicts


@frozen(kw_only=True)
class Line(Counts):
    file: str
    line: int
    #: Empty if the source can't be found.
    text: str


#: The headings of a profile's table, for which `cells` gives the texts.
HEADINGS = "instructions", "threads", "divergent", "sectors", "used", "wavefronts", "conflicts"


def cells(counts: Counts) -> list[str]:
    """A cell is empty where the line does nothing of that kind."""
    shown = (
        (counts.instructions, f"{counts.instructions:,}"),
        (counts.instructions, f"{counts.active_threads:.1f}"),
        (counts.branches, f"{counts.divergent_branches:,}"),
        (counts.sectors, f"{counts.sectors:,}"),
        (counts.sectors, f"{counts.sector_use:.0%}"),
        (counts.shared_wavefronts, f"{counts.shared_wavefronts:,}"),
        (counts.shared_wavefronts, f"{counts.bank_conflicts:,}"),
    )
    return [text if applies else "" for applies, text in shown]
