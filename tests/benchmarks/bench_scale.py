"""Large inputs: workspaces, policies, output, writes, a search and a compile. Name parts to run only those."""

import hashlib
import os
import random
import resource
import subprocess
import time

from harness import expecting, interleave, peers, report, run_parts

from jailbind import Binder

TOOL = 'tools.t{0} = {{ id = {0}, profile = "{1}", argv = {2}, timeout = 300 }}\n'


def policy(base, *tools):
    path = base / f"policy{len(os.listdir(base))}.toml"
    path.write_text("version = 1\n" + "".join(TOOL.format(n, *tool) for n, tool in enumerate(tools, 1)))
    return path


def succeeding(binder, *call):
    return expecting(True, lambda: binder.dispatch(*call).ok)


def tree(root, files):
    """Ten files a folder, with a secret in one folder of five hundred."""
    chance = random.Random(files)
    for number in range(files // 10):
        folder = root / f"p{number % 20}" / f"m{number // 20 % 25}" / f"d{number}"
        folder.mkdir(parents=True)
        for name in range(10):
            (folder / f"f{name}.py").write_text("".join(f"v = {chance.random()}\n" for _ in range(20)))
        if number % 500 == 0:
            (folder / ".env").write_text("KEY=1\n")
    (root / "a.txt").write_text("needle\n")
    return root


def workspaces(base):
    small, large = tree(base / "small", 10), tree(base / "large", 100_000)
    table = policy(base, ("process", ["true"]))
    with Binder(small, table) as few, Binder(large, table) as many:
        began = time.perf_counter()
        succeeding(many, "t1")()
        print(f"\nfirst call in 100,000 files: {(time.perf_counter() - began) * 1000:.0f} ms")

        def after_a_change():
            (large / "p0" / os.urandom(4).hex()).touch()
            succeeding(many, "t1")()

        contenders = {
            "10 files": succeeding(few, "t1"),
            "100,000 files": succeeding(many, "t1"),
        }
        report("a tool that reads the whole tree", interleave(contenders, 100, pause=0.01), "10 files")
        report("the same after each new file", interleave({"jailbind": after_a_change}, 50, pause=0.01))
    grep = ["git", "grep", "--no-index", "--exclude-standard", "-InE", "need+le"]
    with Binder(small) as few, Binder(large) as many:
        read = ("read_repo_file", {"path": "a.txt"})
        contenders = {"10 files": succeeding(few, *read), "100,000 files": succeeding(many, *read)}
        report("read_repo_file", interleave(contenders, 25, burst=20), "10 files")
        found, env = "a.txt:1:needle\n", {"LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
        contenders = {
            "jailbind": expecting(found, lambda: many.dispatch("search_repo", {"pattern": "need+le"}).stdout),
            **peers(grep, large, large, found.encode(), env=env, devices=["/dev/null"]),
        }
        del contenders["sandlock"]  # It takes over ten times as long.
        report("a search of 100,000 files", interleave(contenders, 15), "subprocess.run, no jail")
        git = ["git", "-C", large, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
            subprocess.run([*git, *words], check=True)
        for intent, words in (("git_status", ["status", "-sb"]), ("git_diff", ["diff", "HEAD"])):
            bare = expecting(0, lambda words=words: subprocess.run([*git, *words], capture_output=True).returncode)
            report(intent, interleave({"jailbind": succeeding(many, intent), "no jail": bare}, 9), "no jail")


def policies(base):
    (root := base / "work").mkdir()
    binders = {}
    for count in (1, 1000):
        path = policy(base, *[("reader", ["true"])] * count)
        for which in ("first", "later"):
            began = time.perf_counter()
            binders[f"{count} tools"] = Binder(root, path)
            print(f"{which} load of {count} tools: {(time.perf_counter() - began) * 1000:.1f} ms")
    contenders = {name: succeeding(binder, "t1") for name, binder in binders.items()}
    pick = random.Random(0).randint
    contenders["1000, a different one each"] = expecting(
        True, lambda: binders["1000 tools"].dispatch(f"t{pick(1, 1000)}").ok
    )
    report("a call under a large policy", interleave(contenders, 25, burst=20), "1 tools")
    for binder in binders.values():
        binder.close()


def output(base):
    (root := base / "work").mkdir()
    block = bytes(1 << 20)

    def hash_alone():
        digest = hashlib.sha256()
        for _ in range(1024):
            digest.update(block)
        return digest.hexdigest()

    with Binder(root, policy(base, ("reader", ["dd", "if=/dev/zero", "bs=128K", "count=8192"]))) as binder:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        jailed = expecting(hash_alone(), lambda: binder.dispatch("t1").receipt["stdout"]["sha256"])
        report("1 GiB of output", interleave({"jailbind": jailed, "SHA-256 alone": hash_alone}, 5), "SHA-256 alone")
        # A child starts as its warden's memory, so its peak is the warden's.
        peak = binder.dispatch("t1").receipt["max_rss_kb"] / 1024
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        print(f"  the warden's peak was {peak:.1f} MiB, and the agent's grew by {grown:.1f} MiB")


def writes(base):
    (root := base / "work").mkdir()

    def plain(content):
        with open(root / "plain.tmp", "w") as file:
            file.write(content)
            os.fsync(file.fileno())
        os.replace(root / "plain.tmp", root / "plain")

    with Binder(root, approver=lambda pin: True) as binder:
        for size in (1_000, 10_000_000):
            content = "0123456789" * (size // 10)
            contenders = {
                "jailbind": succeeding(binder, "write_repo_file", {"path": "a", "content": content}),
                "write, sync and rename": lambda content=content: plain(content),
            }
            report(f"a pinned write of {size:,} bytes", interleave(contenders, 15))


def compiling(base):
    (root := base / "work").mkdir()
    (root / "a.cc").write_text('#include <regex>\nint main() { return std::regex_match("a", std::regex("a+")); }\n')
    command = ["g++", "-O1", "a.cc", "-o"]
    with Binder(root, policy(base, ("cc", [*command, "{scratch}/a"]))) as binder:
        bare = expecting(0, lambda: subprocess.run([*command, base / "a"], cwd=root).returncode)
        report("a C++ compile", interleave({"jailbind": succeeding(binder, "t1"), "no jail": bare}, 9), "no jail")


if __name__ == "__main__":
    run_parts(workspaces, policies, output, writes, compiling)
