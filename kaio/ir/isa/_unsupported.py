"""The parts of PTX that the table leaves out, so that a refusal can name them."""

from typing import NamedTuple


class Unsupported(NamedTuple):
    """A feature that kaio lacks, and how to recognise its mnemonics."""

    feature: str
    #: Separated by spaces: an opcode or `*`, and then the modifiers that mark the feature.
    instructions: str
    #: A mnemonic with this modifier belongs to another feature, and is not covered.
    unless: str = ""

    def covers(self, mnemonic: str) -> bool:
        first, *words = mnemonic.split(".")
        if self.unless and self.unless in words:
            return False
        marks = (each.split(".") for each in self.instructions.split())
        return any(name in (first, "*") and set(rest) <= set(words) for name, *rest in marks)


UNSUPPORTED = (
    Unsupported("textures", "tex tld4 txq istypep"),
    Unsupported("surfaces", "suld sust sured suq"),
    Unsupported("wmma", "wmma"),
    Unsupported("sparse MMA", "mma.sp mma.sp::ordered_metadata wgmma.sp"),
    Unsupported("Blackwell's tensor cores", "tcgen05"),
    Unsupported(
        "Blackwell's block-scaled and narrow MMA",
        "mma.block_scale mma.kind::f8f6f4 ldmatrix.m16n16 ldmatrix.m8n16 stmatrix.m16n8",
    ),
    Unsupported(
        "Blackwell's 4- and 6-bit floats and scale factors",
        "*.e2m1x2 *.e2m3x2 *.e3m2x2 *.ue8m0x2 *.s2f6x2",
    ),
    Unsupported(
        "Blackwell's conversions to tf32 and to 8-bit floats",
        "cvt.rn.satfinite.tf32 cvt.rz.satfinite.tf32 cvt.e4m3x2.bf16x2 cvt.e5m2x2.bf16x2",
    ),
    Unsupported("Blackwell's minimum and maximum of three", "min.abs.f32 max.abs.f32", "xorsign"),
    Unsupported("Blackwell's stochastic rounding", "cvt.rs"),
    Unsupported("Blackwell's packed f32 arithmetic", "*.f32x2"),
    Unsupported(
        "Blackwell's mixed-precision arithmetic",
        "add.f32.f16 add.f32.bf16 sub.f32.f16 sub.f32.bf16 fma.f32.f16 fma.f32.bf16",
    ),
    Unsupported(
        "Blackwell's 32-byte loads and stores",
        "ld.v8 ld.v4.b64 ld.v4.u64 ld.v4.s64 ld.v4.f64 "
        "st.v8 st.v4.b64 st.v4.u64 st.v4.s64 st.v4.f64",
    ),
    Unsupported(
        "Blackwell's bulk and asynchronous stores", "st.bulk st.async.release red.async.release"
    ),
    Unsupported(
        "Blackwell's modes of bulk copies",
        "*.cp_mask cp.cta_group::1 cp.cta_group::2 cp.tile::gather4 cp.tile::scatter4 "
        "cp.im2col::w cp.im2col::w::128 tensormap.swizzle_atomicity",
    ),
    Unsupported(
        "Blackwell's 8-bit floats in multimem",
        "multimem.e4m3 multimem.e4m3x2 multimem.e4m3x4 "
        "multimem.e5m2 multimem.e5m2x2 multimem.e5m2x4",
    ),
    Unsupported("Blackwell's cluster launch control", "clusterlaunchcontrol"),
)
