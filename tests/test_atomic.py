"""A write that cannot be finished loses nothing and leaves nothing."""

import signal
import subprocess
import sys

import pytest

import pgm_jax as pgm
from pgm_jax._src import atomic


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "m.bif").write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"read-only.*m\.bif"):
        pgm.save(pgm.examples.asia(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_old_file_and_no_draft(tmp_path, stop):
    (path := tmp_path / "out.csv").write_text("old")
    # The module is run by its path, which spares the child the import of JAX.
    program = (
        "import runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['replacing'](sys.argv[2]):\n"
        "    print(flush=True)\n"
        "    sys.stdin.read()\n"
    )
    command = [sys.executable, "-c", program, atomic.__file__, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        child.send_signal(stop)
        assert child.wait() == -stop
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN])
def test_the_programs_own_handling_of_signals_is_kept(tmp_path, handler):
    before = signal.signal(signal.SIGTERM, handler)
    pgm.save(pgm.examples.asia(), tmp_path / "m.bif")
    assert signal.signal(signal.SIGTERM, before) == handler


def test_a_plan_cache_that_cannot_be_written_still_gives_the_answer(tmp_path):
    # A file in the place of the folder stops the superuser too.
    (tmp_path / "plans").write_text("")
    solver = pgm.VariableElimination(cache=tmp_path / "plans" / "asia")
    assert pgm.infer(pgm.examples.asia(), None, solver).probs("lung")[0] == pytest.approx(
        0.055, 1e-5
    )
