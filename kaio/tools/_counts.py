"""The counts in a profile, for a whole launch or for one source line."""

from attrs import frozen


@frozen(kw_only=True)
class Counts:
    """What a kernel, or some of its lines, did in one launch on the simulator.

    The counts are of PTX instructions, and atomics count as stores.

    Attributes:
        instructions: Instructions run, counted once for each warp.
        thread_instructions: Instructions run, counted once for each thread.
        branches: Conditional jumps and returns, counted once for each warp.
        divergent_branches: Those at which a warp's threads went different ways.
        load_sectors: The 32-byte sectors of global memory that warps' loads asked for.
        load_bytes: The bytes of those sectors that threads used.
        store_sectors: Like `load_sectors`, for stores.
        store_bytes: Like `load_bytes`, for stores.
        shared_wavefronts: Passes over the banks of shared memory.
        load_conflicts: The passes that bank conflicts added to loads.
        store_conflicts: The passes that bank conflicts added to stores.
    """

    instructions: int = 0
    thread_instructions: int = 0
    branches: int = 0
    divergent_branches: int = 0
    load_sectors: int = 0
    load_bytes: int = 0
    store_sectors: int = 0
    store_bytes: int = 0
    shared_wavefronts: int = 0
    load_conflicts: int = 0
    store_conflicts: int = 0

    @property
    def active_threads(self) -> float:
        """The mean number of a warp's threads that run an instruction together."""
        return self.thread_instructions / self.instructions if self.instructions else 0.0

    @property
    def sectors(self) -> int:
        """The sectors of loads and stores together."""
        return self.load_sectors + self.store_sectors

    @property
    def bytes_used(self) -> int:
        """The bytes that threads used of those sectors."""
        return self.load_bytes + self.store_bytes

    @property
    def sector_use(self) -> float:
        """The bytes used, as a fraction of the sectors' bytes. It is 1 if there are no sectors."""
        from kaio.sim import SECTOR_BYTES

        return self.bytes_used / (SECTOR_BYTES * self.sectors) if self.sectors else 1.0

    @property
    def bank_conflicts(self) -> int:
        """The passes that bank conflicts added to loads and stores together."""
        return self.load_conflicts + self.store_conflicts


@frozen(kw_only=True)
class Line(Counts):
    """The counts of one source line.

    Attributes:
        file: The source file's path.
        line: The line's number, from 1.
        text: The line's source. It is empty if the file can't be found.
    """

    file: str
    line: int
    text: str


#: The headings of a profile's table, for which `cells` gives the texts.
HEADINGS = "instructions", "threads", "divergent", "sectors", "used", "wavefronts", "conflicts"


def cells(counts: Counts) -> list[str]:
    """Format a row of the table. A cell is empty if the line does nothing of that kind."""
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
