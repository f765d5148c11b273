"""Special registers."""

from kaio.ir._types import Type
from kaio.ir.isa._needs import CLUSTERS, FERMI, Needs


def _axes(names: str) -> str:
    return " ".join(f"{name}.{axis}" for name in names.split() for axis in "xyzw")


def _numbered(name: str, first: int, last: int) -> str:
    return " ".join(name.format(number) for number in range(first, last + 1))


SPECIAL_REGISTERS: dict[str, tuple[Type, Needs]] = {
    f"%{name}": (type_, needs)
    for names, type_, needs in (
        (_axes("tid ntid ctaid nctaid"), Type.u32, Needs()),
        ("laneid warpid smid clock", Type.u32, Needs()),
        ("nwarpid nsmid", Type.u32, FERMI),
        ("lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt", Type.u32, FERMI),
        ("gridid", Type.u64, Needs()),
        ("clock_hi", Type.u32, Needs(20, (5, 0))),
        ("clock64", Type.u64, FERMI),
        ("globaltimer", Type.u64, Needs(30, (3, 1))),
        ("globaltimer_lo globaltimer_hi", Type.u32, Needs(30, (3, 1))),
        ("dynamic_smem_size total_smem_size", Type.u32, Needs(20, (4, 1))),
        ("aggr_smem_size", Type.u32, Needs(90, (8, 1))),
        (_numbered("pm{}", 0, 3), Type.u32, Needs()),
        (_numbered("pm{}", 4, 7), Type.u32, Needs(20, (3, 0))),
        (_numbered("pm{}_64", 0, 7), Type.u64, Needs(50, (4, 0))),
        (_numbered("envreg{}", 0, 31), Type.b32, Needs(ptx=(2, 1))),
        (
            " ".join(f"reserved_smem_offset_{end}" for end in ("begin", "end", "cap", 0, 1)),
            Type.b32,
            Needs(80, (7, 6)),
        ),
        ("current_graph_exec", Type.u64, Needs(50, (8, 0))),
        (_axes("clusterid nclusterid cluster_ctaid cluster_nctaid"), Type.u32, CLUSTERS),
        ("cluster_ctarank cluster_nctarank", Type.u32, CLUSTERS),
        ("is_explicit_cluster", Type.pred, CLUSTERS),
    )
    for name in names.split()
}
