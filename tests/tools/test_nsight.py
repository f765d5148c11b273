"""On a GPU, NVIDIA's tools count what the profile counts, and show Python lines."""

import csv
import io
import shutil
import subprocess
import sys

import pytest

import kaio
from tests.mistakes import catalogue
from tests.tools.patterns import launches

pytestmark = pytest.mark.gpu
#: Each of the profile's counts is the sum of these counters.
METRICS = {
    "load_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"],
    "store_sectors": ["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"],
    "shared_wavefronts": [
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
    ],
    "load_conflicts": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum"],
    "store_conflicts": ["l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum"],
}


def output_of(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, timeout=200)
    for refusal in ("ERR_NVGPUCTRPERM", "Failed to initialize", "Device not supported"):
        if refusal in done.stdout:
            pytest.skip(f"{tool} can't attach to this GPU")
    return done.stdout


def nsight(*options):
    command = sys.executable, "-m", "tests.tools.patterns"
    return output_of("ncu", "--clock-control", "none", *options, *command)


def test_nsight_compute_counts_the_same():
    wanted = ",".join(name for names in METRICS.values() for name in names)
    text = nsight("--csv", "--page", "raw", "--print-units", "base", "--metrics", wanted)
    _, *rows = csv.DictReader(io.StringIO(text[text.index('"ID"') :]))
    theirs, ours = {}, {}
    for (name, launcher, arguments), row in zip(launches(), rows, strict=True):
        profile = kaio.profile(launcher, *arguments)
        ours[name] = {key: getattr(profile, key) for key in METRICS}
        theirs[name] = {
            key: sum(int(row[each].replace(",", "")) for each in names)
            for key, names in METRICS.items()
        }
    assert ours == theirs


def test_nsight_compute_shows_python_lines():
    options = "--launch-count", "1", "--section", "SourceCounters", "--import-source", "yes"
    text = nsight(*options, "--page", "source", "--print-source", "cuda,sass")
    _, _, after = text.partition("b[column, row] = a[row, column]")
    assert "STG" in after, text


def test_compute_sanitizer_names_python_lines():
    command = sys.executable, "-m", "tests.mistakes", "no_barrier_before_reading", "wrong"
    text = output_of("compute-sanitizer", "--tool", "racecheck", *command)
    with pytest.raises(kaio.RaceError) as caught:
        catalogue()["no_barrier_before_reading"].run(kaio.Device("sim"), fixed=False)
    lines = [line.split(": ")[0] for line in str(caught.value).splitlines() if ".py:" in line]
    assert len(lines) == 2
    assert all(line.rpartition("/")[2] in text for line in lines), text
