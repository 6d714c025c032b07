import json
import os
import signal
import subprocess

import psutil
import pytest
from support import JAILBIND


def test_output_and_status_pass_through(project, script):
    done = project.cli("call", "go", *script("echo out; echo err >&2; exit 7"))
    assert (done.returncode, done.stdout) == (7, "out\n")
    assert done.stderr.startswith("err\n")
    assert "jailbind why go --policy /" in done.stderr
    assert [line["event"] for line in project.receipts()] == ["started", "finished"]


@pytest.mark.parametrize("blocking", [True, False])
def test_a_pipe_gets_every_byte(project, started, blocking):
    content = bytes(range(256)) * 4096
    project.write("blob", content)
    source, sink = os.pipe()
    os.set_blocking(sink, blocking)
    process = started("call", "read_repo_file", "path=blob", stdout=sink)
    os.close(sink)
    with open(source, "rb") as pipe:
        assert pipe.read() == content
    assert (process.wait(), process.stderr.read()) == (0, b"")


def test_a_terminal_gets_only_text_and_colour(project, on_terminal):
    project.write("a", b"\x1b]0;title\x07\x1b]52;c;aGk=\x07\x1b[6n\x1b[2J\xc2\x9b\x9b\rover\x1b[31mred")
    terminal = on_terminal("call", "read_repo_file", "path=a")
    assert terminal.wait() == 0
    text = rb"\x1b]0;title\x07\x1b]52;c;aGk=\x07\x1b[6n\x1b[2J\x9b\x9b\rover"
    assert terminal.screen == text + b"\x1b[31mred\x1b[0m\x1b[31m\r\n\x1b[0m"


def test_options_may_stand_among_the_arguments(project):
    project.write("a", "1\n2\n3\n")
    done = project.cli("call", "read_repo_file", "--json", "path=a", "--allow", "1", "offset=2", "limit=1")
    result = json.loads(done.stdout)
    assert (result["ok"], result["stdout"], result["receipt"]["tool_id"]) == (True, "2\n", 1)


@pytest.mark.parametrize("name", ["functions.read_repo_file", "read_repo_file<|channel|>commentary", "run_shell", "1"])
def test_an_unknown_intent_gets_no_hint(project, name):
    done = project.cli("call", name, "--receipts", project.log)
    assert (done.returncode, done.stdout, done.stderr) == (126, "", "jailbind: refused: unknown_intent\n")
    assert project.receipts()[0]["intent"] == name


def test_a_pipe_cannot_give_a_pin(project):
    done = project.cli("call", "write_repo_file", "path=new", "content=x", "--json", input="y\n")
    assert done.returncode == 126
    assert f"jailbind approve {json.loads(done.stdout)['approval']}" in done.stderr
    assert not (project.root / "new").exists()


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 126)])
def test_a_terminal_can(project, on_terminal, answer, status):
    terminal = on_terminal("call", "write_repo_file", "path=new", "content=x")
    terminal.answer(answer)
    assert terminal.wait() == status
    assert (project.root / "new").exists() == (b"created new" in terminal.screen) == (status == 0)


def test_ctrl_c_at_the_prompt_is_recorded(project, on_terminal):
    terminal = on_terminal("call", "write_repo_file", "path=new", "content=x", "--receipts", project.log)
    terminal.read(until=b"[y/N]")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == 130
    assert [line["error"] for line in project.receipts()] == ["approval_required"]


def test_an_unwritable_log_is_named(project):
    done = project.cli("call", "list_repo_dir", "--receipts", project.outside)
    assert (done.returncode, done.stdout) == (126, "")
    assert "receipt_unwritable" in done.stderr
    assert f"the log is {project.outside}" in done.stderr


def test_an_unavailable_jail_gives_its_cause(project, script):
    done = project.cli("call", "go", *script("", f'sha256 = "{"0" * 64}"'))
    assert done.returncode == 125
    assert "jail_unavailable: the tool's executable does not have the sha256" in done.stderr


def test_a_timeout_and_a_signal_have_their_statuses(project, script):
    assert project.cli("call", "go", *script("sleep 30", "timeout = 0.2")).returncode == 124
    assert project.cli("call", "go", *script("kill -USR1 $$")).returncode == 128 + signal.SIGUSR1


def test_only_an_observed_denial_is_reported(project, script):
    claimed = project.cli("call", "go", *script("echo Operation not permitted >&2; exit 1"))
    real = project.cli("call", "go", *script("chroot / true 2>/dev/null"))
    assert "the jail denied" not in claimed.stderr
    assert "the jail denied: chroot x1" in real.stderr


def test_trace_reaches_the_receipt(project):
    done = project.cli("call", "list_repo_dir", "--trace", "--receipts", project.log)
    assert done.returncode == 0, done.stderr
    first, last = project.receipts()
    assert "trace" in first["layers"]
    assert "getdents64" in json.dumps(last["trace"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("work", ["sleep 60", "yes"], ids=["quiet", "stalled"])
def test_a_signal_ends_the_tree_and_leaves_a_receipt(project, script, started, number, work):
    process = started("call", "go", *script(f"setsid sleep 60 & echo $!; {work}"))
    sleeper = psutil.Process(int(process.stdout.readline()))
    process.send_signal(number)
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert not sleeper.is_running()
    assert project.receipts()[-1]["outcome"] == "cancelled"
    assert b"Traceback" not in process.stderr.read()


def test_a_signal_amid_flowing_output_leaves_a_receipt(project, script, started):
    process = started("call", "go", *script("yes"))
    process.stdout.read(1 << 22)
    process.terminate()
    assert process.communicate(timeout=30)[1] == b"jailbind: stopped by signal 15\n"
    assert project.receipts()[-1]["outcome"] == "cancelled"


def test_a_reader_that_leaves_ends_the_call(project, script, started):
    process = started("call", "go", *script("yes"))
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert (process.wait(30), process.stderr.read()) == (141, b"")
    assert project.receipts()[-1]["outcome"] == "cancelled"


def test_streams_that_were_never_open_lend_no_descriptor(project, script):
    words = [*JAILBIND, "call", "go", *script("echo out; echo err >&2; exit 3")]
    assert project.unjailed(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *words]).returncode == 3
    assert project.receipts()[-1]["stdout"]["bytes"] == 4


def test_a_full_disk_is_one_line(project, started):
    with open("/dev/full", "wb") as full:
        process = started("call", "list_repo_dir", "--json", stdout=full, stdin=subprocess.DEVNULL)
    assert (process.wait(30), process.stderr.read()) == (2, b"jailbind: No space left on device\n")


def test_a_policy_in_a_folder_above_is_mentioned_and_not_used(project):
    project.write("jailbind.toml", "version = 1")
    project.write("src/a.txt", "a\n")
    words = [*JAILBIND, "call", "list_repo_dir"]
    done = subprocess.run(words, cwd=project.root / "src", capture_output=True, text=True)
    assert (done.stdout, f"--workspace {project.root}\n" in done.stderr) == ("a.txt\n", True)
