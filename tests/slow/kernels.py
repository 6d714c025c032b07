"""Boots Debian's 6.1 and 6.12 kernels under qemu's software emulation, and runs the confinement tests there.

Usage: kernels.py [--kernel 6.1|6.12] [--user] [PYTEST ARGUMENTS]. It needs Debian 12 on x86_64, and apt.
"""

import argparse
import lzma
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from kernels_stage import CONFINEMENT, PYTEST, SYSTEM_PYTHON, stage

# The cloud builds have NVMe and ext4 built in, so they boot without an initramfs.
KERNELS = {"6.1": ("linux-image-cloud-amd64", 2), "6.12": ("linux-image-6.12-cloud-amd64", 6)}
PACKAGES = "qemu-system-x86 busybox-static e2fsprogs git python3 libseccomp2 iproute2".split()
PROGRAMS = "sh dash cat sed ls dd sleep true env git cp tar mkdir head tr unshare setpriv ip ldconfig".split()
MODULES = ("inet_diag", "tcp_diag", "veth")
LONGEST_SECONDS = 3600
INIT = """#!/usr/bin/busybox sh
export PATH=/usr/bin:/usr/sbin HOME=/tmp/home LANG=C.UTF-8 EXPECT_ABI={abi} EXPECT_YAMA=1 EXPECT_LISTENER=1
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
busybox mount -t devpts devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
busybox ln -s /proc/self/fd /dev/fd
busybox ln -s /proc/self/fd/1 /dev/stdout
for module in {modules}; do busybox insmod /modules/$module.ko; done
ip link set lo up
ldconfig
echo 1 > /proc/sys/kernel/yama/ptrace_scope
busybox uname -sr
cd /opt/project
{{ {command} < /dev/null 2>&1; echo "tests ended with $?"; }} | cat
busybox reboot -f
"""


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install():
    known = subprocess.run(["dpkg-query", "-Wf", "${db:Status-Status} ", *PACKAGES], capture_output=True, text=True)
    listed = run("apt-cache", "pkgnames", "linux-image-").split()
    if known.stdout.split() != ["installed"] * len(PACKAGES) or any(meta not in listed for meta, _ in KERNELS.values()):
        sudo = ["sudo"] if os.geteuid() else []
        run(*sudo, "apt-get", "update")
        run(*sudo, "apt-get", "install", "-y", "--no-install-recommends", *PACKAGES)


def fetch_kernel(meta, folder):
    """Unpack the package that `meta` stands for. Nothing is installed on the host."""
    package = re.search(r"Depends: (linux-image-\S+)", run("apt-cache", "depends", meta, env={"LC_ALL": "C"}))[1]
    folder.mkdir()
    run("apt-get", "-o", "APT::Sandbox::User=root", "download", package, cwd=folder)
    run("dpkg-deb", "-x", next(folder.glob("*.deb")), folder)
    return next(folder.glob("boot/vmlinuz-*"))


def add(root, path):
    """Copy a file of the host's to the same place in the guest, with each link that leads to it."""
    path = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    target = root / path.relative_to("/")
    if not os.path.lexists(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target, follow_symlinks=False)
        if path.is_symlink():
            add(root, path.parent / os.readlink(path))


def build_root(root):
    for name in ("proc", "sys", "dev", "tmp", "etc", "opt", "modules"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "etc/passwd").write_text("root:x:0:0::/tmp/home:/bin/sh\nnobody:x:65534:65534::/tmp/home:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (root / "etc/nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    library = run(SYSTEM_PYTHON, "-I", "-c", "import os; print(os.path.dirname(os.__file__), end='')")
    shutil.copytree(library, f"{root}{library}", ignore=shutil.ignore_patterns("config-*", "test"))
    shutil.copytree("/usr/lib/locale/C.utf8", root / "usr/lib/locale/C.utf8")
    stage(root / "opt")
    programs = [shutil.which(name, path="/usr/bin:/usr/sbin") for name in (*PROGRAMS, "busybox", "python3")]
    programs += ["/usr/lib/x86_64-linux-gnu/libseccomp.so.2", "/usr/lib/x86_64-linux-gnu/libgcc_s.so.1"]
    linked = subprocess.run(["ldd", *programs, *root.rglob("*.so")], capture_output=True, text=True).stdout
    for path in {*programs, *re.findall(r"(/\S+) \(0x", linked)}:
        add(root, path)


def boot(version, root, folder, command):
    meta, abi = KERNELS[version]
    kernel = fetch_kernel(meta, folder)
    for name in MODULES:
        found = next(folder.rglob(f"{name}.ko*"))
        content = found.read_bytes()
        (root / f"modules/{name}.ko").write_bytes(lzma.decompress(content) if found.suffix == ".xz" else content)
    (root / "init").write_text(INIT.format(abi=abi, modules=" ".join(MODULES), command=shlex.join(command)))
    (root / "init").chmod(0o755)
    run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk", "2G")
    qemu = [
        *"qemu-system-x86_64 -accel tcg -smp 1 -m 2048 -nodefaults -display none -serial stdio -no-reboot".split(),
        *("-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=disk", "-kernel", kernel),
        *("-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off root=/dev/nvme0n1 rootwait rw init=/init"),
    ]
    passed = False
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace") as guest:
        deadline = threading.Timer(LONGEST_SECONDS, guest.kill)
        deadline.start()
        try:
            for line in guest.stdout:
                print(f"[{version}] {line.rstrip()}", flush=True)
                passed |= line.strip() == "tests ended with 0"
        finally:
            deadline.cancel()
            guest.kill()
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kernel", choices=KERNELS, action="append")
    parser.add_argument("--user", action="store_true", help="run the tests as an ordinary user, not as root")
    options, extra = parser.parse_known_args()
    install()
    user = "setpriv --reuid=65534 --regid=65534 --clear-groups".split() if options.user else []
    command = [*user, "/opt/venv/bin/python", *PYTEST, *CONFINEMENT, *extra]
    with tempfile.TemporaryDirectory(prefix="kernels-") as name:
        root = Path(name, "root")
        build_root(root)
        failed = [v for v in options.kernel or KERNELS if not boot(v, root, Path(name, v), command)]
    sys.exit(f"the tests failed on Linux {' and '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
