import pytest
from conftest import BENCH, BRIEF, BUILD, EXAMPLES, INFO, ROOT, mpirun, run

MODEL = {"STRETTO_TRANSPORT": "cclo", "STRETTO_CCLO_DEVICE": "model"}

pytestmark = pytest.mark.skipif(
    not (BUILD / "libstretto-transport-cclo.so").exists(), reason="cclo is not built"
)


def test_the_example_runs_on_processes():
    total = 511 * 256 * (1 + 2 + 3)
    assert mpirun(3, EXAMPLES / "card", **MODEL) == f"27 from the host, {total} from the kernels\n"


def test_the_tools_say_whether_the_engine_reduced():
    assert "runs engine" in mpirun(3, INFO, "--op", "all_reduce", "--dtype", "i32", **MODEL)
    sweep = [BENCH, "--threads", 3, "-b", "1K", "-e", "1K", *BRIEF]
    assert " engine" not in run(*sweep, **MODEL)
    assert " engine" in run(*sweep, "--any-order", **MODEL)


def test_a_missing_card_is_named():
    output = run(INFO, STRETTO_CCLO_DEVICE="xrt:4000")
    assert "there is no FPGA card 4000" in output or "built without it" in output


def test_the_kernel_header_is_plain_cpp14(tmp_path):
    source = tmp_path / "kernel.cpp"
    source.write_text("""
        #include "sum_kernel.hpp"
        struct Word { struct { char bytes[64]; } data; unsigned long keep; bool last; };
        struct Control { unsigned data, keep, last; };
        template <class T> struct Stream { void write(const T&); T read(); };
        template class stretto::cclo::Command<Stream<Control>, Control>;
        int kernel(Stream<Control>& calls, Stream<Word>& data, float& total) {
          return sum_kernel<Control, Word>(calls, calls, data, data, 0, 0, 0, total);
        }
    """)
    folders = [f"-I{ROOT}/include", f"-I{ROOT}/docs/examples/cclo"]
    assert run("c++", "-std=c++14", "-pedantic", "-Wall", "-fsyntax-only", *folders, source) == ""
