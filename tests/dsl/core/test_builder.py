from kaio import ir
from kaio.dsl import _semantics
from kaio.dsl._core._builder import Builder, Options


def test_a_register_of_the_prologue_is_not_given_out_again_after_a_roll_back():
    code = Builder(Options(ir.Target("sm_80")), _semantics)
    point = code.checkpoint()
    kept = code.once("kept", lambda: code.register("b32"))
    code.roll_back(point)
    assert code.register("b32") != kept
