import fcntl
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from receipts.samples import REFUSED, Run, digest, read

from jailbind.errors import ReceiptUnwritable
from jailbind.receipts import log as log_module
from jailbind.receipts.log import Log


def python(code, *argv):
    prelude = f"import os, sys\nfrom jailbind.receipts.log import Log\nREFUSED = {REFUSED!r}\n"
    command = [sys.executable, "-c", prelude + code, *map(str, argv)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout


def test_each_line_links_to_the_one_before(run, path):
    first, second = run.refuse(), run.refuse()
    assert read(path) == [first, second]
    assert (first["v"], first["seq"], first["prev"]) == (1, 1, "0" * 64)
    assert (second["seq"], second["prev"]) == (2, digest(path.read_bytes().split(b"\n")[0]))
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", first["ts"])


def test_nothing_is_created_until_it_is_needed(tmp_path):
    log = Log(tmp_path / "a/b/log")
    assert not (tmp_path / "a").exists()
    log.open()
    assert (tmp_path / "a/b/log").read_bytes() == b""


def test_each_unnamed_log_is_new_and_private(state):
    first, second = Log(None), Log(None)
    first.open()
    second.open()
    assert sorted(map(str, (state / "logs").iterdir())) == sorted({first.path, second.path})
    assert first.run != second.run
    assert state.stat().st_mode & 0o777 == 0o700


def test_model_text_stays_one_ascii_line(run, path, problems):
    intent = 'a\n"\x1b[2J\u202e\ud800\0\u2028'
    run.refuse(intent)
    assert path.read_bytes().isascii()
    assert [receipt["intent"] for receipt in read(path)] == [intent]
    assert problems() == []


def test_threads_and_objects_share_one_chain(path, problems):
    runs = [Run(path), Run(path)] * 3
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda run: [run.call() for _ in range(50)], runs))
    assert len(read(path)) == 600
    assert problems() == []


def test_forked_children_share_the_chain_under_their_own_run_ids(path, problems):
    python(
        """
log = Log(sys.argv[1])
log.open()
children = []
for _ in range(3):
    with log._lock:  # As if another thread were appending at the fork.
        pid = os.fork()
    if not pid:
        break
    children.append(pid)
for call in range(1, 301):
    log.append("refused", call, "x", None, False, REFUSED)
if pid:
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
""",
        path,
    )
    assert len({(receipt["run"], receipt["call"]) for receipt in read(path)}) == 1200
    assert problems() == []


def test_appending_reads_only_the_ends_of_a_long_log(run, path, monkeypatch):
    for _ in range(2000):
        run.refuse()
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, offset: sizes.append(size) or pread(fd, size, offset))
    assert Run(path).refuse()["seq"] == 2001
    assert sum(sizes) < 5000


def test_a_long_last_line_is_linked_whole(run, path, problems):
    run.refuse(detail="x" * 1_000_000)
    assert Run(path).refuse()["seq"] == 2
    assert problems() == []


def replace_with_another_log(path):
    other = Run(path.with_name("other"))
    other.call()
    os.replace(other.log.path, path)


def truncate_and_regrow(path):
    path.write_bytes(b"")
    Run(path).call()


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (os.unlink, "deleted or moved"),
        (lambda path: path.rename(path.with_name("moved")), "deleted or moved"),
        (lambda path: path.write_bytes(b""), "truncated or replaced"),
        (replace_with_another_log, "truncated or replaced"),
        (truncate_and_regrow, "truncated or replaced"),
    ],
)
def test_lost_lines_stop_the_writer(run, path, harm, cause):
    """A fresh chain would verify, and the erased unknown intent would go unnoticed."""
    run.refuse(error="unknown_intent")
    harm(path)
    for _ in range(2):
        with pytest.raises(ReceiptUnwritable, match=cause):
            run.refuse()


def test_a_faithful_copy_takes_the_next_line(run, path, problems):
    run.refuse()
    copy = path.with_name("copy")
    copy.write_bytes(path.read_bytes())
    copy.replace(path)
    run.refuse()
    assert len(read(path)) == 2
    assert problems() == []


def test_a_symlink_swapped_in_is_not_followed(run, path):
    run.log.open()
    target = path.with_name("target")
    target.touch()
    path.unlink()
    path.symlink_to(target)
    with pytest.raises(ReceiptUnwritable, match="not a regular file"):
        run.refuse()
    assert target.read_bytes() == b""


@pytest.mark.parametrize("name", ["fifo", ".", "/dev/null", "/dev/full", "file/log", "nul\0"])
def test_only_a_regular_file_is_writable(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "file").touch()
    log = Log(os.path.join(tmp_path, name))
    with pytest.raises(ReceiptUnwritable) as refusal:
        log.open()
    assert refusal.value.code == "receipt_unwritable"
    assert str(tmp_path) not in refusal.value.detail


@pytest.mark.parametrize("content", [b"# Notes\n", b'{"intent": "x"}\n', b"\n", b"{\n}\n", b'{"v":2,"seq":1,'])
def test_another_kind_of_file_is_left_alone(run, path, content):
    path.write_bytes(content)
    with pytest.raises(ReceiptUnwritable, match="receipt"):
        run.refuse()
    assert path.read_bytes() == content


def test_a_crlf_log_is_left_alone(run, path):
    run.refuse()
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(ReceiptUnwritable, match="CRLF"):
        Run(path).refuse()


@pytest.mark.parametrize("whole_lines", [0, 1])
def test_a_line_cut_anywhere_is_named_and_spoils_no_other(run, path, problems, whole_lines):
    run.refuse()
    run.refuse()
    lines = path.read_bytes().splitlines(keepends=True)
    for cut in range(1, len(lines[whole_lines]) - 1):
        path.write_bytes(b"".join(lines[:whole_lines]) + lines[whole_lines][:cut])
        assert Run(path).call()["seq"] == whole_lines + 3
        assert problems() == [(whole_lines + 1, "damaged line: cut short by a kill or a full disk, or edited")]


def test_a_full_disk_refuses_and_then_recovers(path, problems):
    output = python(
        """
import resource
log = Log(sys.argv[1])
log.append("refused", 1, "x", None, False, REFUSED)
_, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(log.path) + 100, hard))
for call in (2, 3):
    try:
        log.append("refused", call, "x", None, False, REFUSED)
    except Exception as error:
        print(error.code)
resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
print(log.append("refused", 4, "x", None, False, REFUSED)["seq"])
""",
        path,
    )
    assert output.split() == ["receipt_unwritable", "receipt_unwritable", "3"]
    assert [line for line, _ in problems()] == [2]


def test_a_held_lock_is_awaited_but_not_for_ever(run, path, monkeypatch):
    run.refuse()
    with path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_SH)
        with monkeypatch.context() as patch, pytest.raises(ReceiptUnwritable, match="locked"):
            patch.setattr(log_module, "LOCK_TIMEOUT", 0.02)
            run.refuse()
        threading.Timer(0.02, fcntl.flock, (holder, fcntl.LOCK_UN)).start()
        assert run.refuse()["seq"] == 2


def test_sync_reaches_the_line_and_the_folder(run, path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda fd: synced.append(len(read(path))))
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.readlink(f"/proc/self/fd/{fd}")))
    for sync in (False, True, True):
        run.log.append("refused", 1, "x", None, False, REFUSED, sync=sync)
    assert synced == [2, str(path.parent), 3]


def test_close_releases_the_descriptor(run, path):
    run.refuse()
    run.log.close()
    assert str(path) not in {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    assert run.refuse()["seq"] == 2


def test_the_writer_imports_nothing_heavy():
    assert python("print(*{'cattrs', 'dataclasses', 'uuid', 'datetime'} & sys.modules.keys())") == "\n"
