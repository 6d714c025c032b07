"""Boots Debian's 6.1 and 6.12 kernels under qemu's software emulation, and runs the confinement tests there.

Run it on Debian 12. Arguments that it does not know go to pytest. Downloads are kept in .nox/guests.
"""

import argparse
import lzma
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from kernels_stage import CONFINEMENT, PYTEST, REPOSITORY, SYSTEM_PYTHON, stage

# With each one's Landlock ABI. The cloud builds have NVMe and ext4 built in, so they need no initramfs.
KERNELS = {"6.1": ("linux-image-cloud-{}", 2), "6.12": ("linux-image-6.12-cloud-{}", 6)}
# Debian's name for the architecture, qemu's package and options, and the console.
MACHINES = {
    "x86_64": ("amd64", "qemu-system-x86", [], "ttyS0"),
    "aarch64": ("arm64", "qemu-system-arm", ["-machine", "virt", "-cpu", "cortex-a72"], "ttyAMA0"),
}
GUEST_PACKAGES = """busybox-static coreutils dash sed tar util-linux iproute2 libc-bin git libseccomp2 grep findutils
    python3 python3-psutil python3-hypothesis""".split()
MODULES = ("inet_diag", "tcp_diag", "udp_diag", "unix_diag")
GUESTS = REPOSITORY / ".nox" / "guests"
LONGEST_SECONDS = 3600
INIT = """#!/bin/busybox sh
export PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME=/tmp/home LANG=C.UTF-8
export EXPECT_ABI={abi} EXPECT_YAMA=1 EXPECT_LISTENER=1 EMULATED=1
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
busybox mount -t devpts devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/1 /dev/stdout
for module in {modules}; do busybox insmod /modules/$module.ko; done
ip link set lo up
ldconfig
echo 1 > /proc/sys/kernel/yama/ptrace_scope
uname -srm
cd /opt/project
{{ {command} < /dev/null 2>&1; echo "tests ended with $?"; }} | cat
busybox reboot -f
"""


def run(*words, **options):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install(*packages):
    known = subprocess.run(["dpkg-query", "-Wf", "${db:Status-Status} ", *packages], capture_output=True, text=True)
    if known.stdout.split() != ["installed"] * len(packages):
        sudo = ["sudo"] if os.geteuid() else []
        run(*sudo, "apt-get", "update")
        run(*sudo, "apt-get", "install", "-y", "--no-install-recommends", *packages)


class Archive:
    """The host's apt sources, with a state of their own. Packages are unpacked for the guest, never installed."""

    def __init__(self, folder, architecture):
        self._folder = folder
        for name in ("lists", "archives"):
            (folder / name / "partial").mkdir(parents=True)
        (folder / "status").touch()
        settings = {
            **dict.fromkeys(("APT::Architecture", "APT::Architectures"), architecture),
            "APT::Sandbox::User": "root",
            "Debug::NoLocking": 1,
            "Dir::Cache": folder,
            "Dir::State::lists": folder / "lists",
            "Dir::State::status": folder / "status",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        # A source of another vendor's may lack this architecture. A package that is missing fails later.
        subprocess.run(["apt-get", *self._options, "-qq", "update"])

    def _unpack(self, target):
        for package in (self._folder / "archives").glob("*.deb"):
            run("dpkg-deb", "-x", package, target)
            package.unlink()

    def system(self, packages, target):
        run("apt-get", *self._options, "install", "-y", "--download-only", "--no-install-recommends", *packages)
        self._unpack(target)

    def kernel(self, meta, target):
        depends = run("apt-cache", *self._options, "depends", meta, env={"LC_ALL": "C"})
        package = re.search(r"Depends: (linux-image-\S+)", depends)[1]
        run("apt-get", *self._options, "download", package, cwd=self._folder / "archives")
        self._unpack(target)


def build_root(root, archive):
    archive.system(GUEST_PACKAGES, root)
    for name in ("proc", "sys", "dev", "tmp", "opt", "modules"):
        (root / name).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/tmp/home:/bin/sh\nnobody:x:65534:65534::/tmp/home:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    run(SYSTEM_PYTHON, "-m", "compileall", "-q", "-s", root, "-p", "/", *root.glob("usr/lib/python3*"))


def download(architecture, versions):
    """A folder with the guest's root, and with each of these kernels under its version."""
    home = GUESTS / architecture
    if missing := [name for name in ("root", *versions) if not (home / name).exists()]:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as name:
            archive, part = Archive(Path(name, "apt"), architecture), Path(name, "part")
            for wanted in missing:
                if wanted == "root":
                    build_root(part, archive)
                else:
                    archive.kernel(KERNELS[wanted][0].format(architecture), part)
                part.rename(home / wanted)
    return home


def make_disk(disk, root, kernel, abi, command):
    for name in MODULES:
        found = next(kernel.rglob(f"{name}.ko*"))
        content = found.read_bytes()
        (root / f"modules/{name}.ko").write_bytes(lzma.decompress(content) if found.suffix == ".xz" else content)
    (root / "init").write_text(INIT.format(abi=abi, modules=" ".join(MODULES), command=shlex.join(command)))
    (root / "init").chmod(0o755)
    run("/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G")


def boot(arch, kernel, disk):
    _, _, machine, console = MACHINES[arch]
    qemu = [
        *(f"qemu-system-{arch}", *machine, "-kernel", next(kernel.glob("boot/vmlinuz-*"))),
        *"-accel tcg -smp 1 -m 2048 -nodefaults -display none -serial stdio -no-reboot".split(),
        *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe"),
        *("-device", "nvme,drive=disk,serial=disk"),
        *("-append", f"console={console} loglevel=1 panic=-1 mitigations=off root=/dev/nvme0n1 rootwait rw init=/init"),
    ]
    said = b""
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        deadline = threading.Timer(LONGEST_SECONDS, guest.kill)
        deadline.start()
        try:
            while data := guest.stdout.read1():
                os.write(1, data.replace(b"\r", b""))
                said += data
        finally:
            deadline.cancel()
            guest.kill()
    return b"tests ended with 0" in said.splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kernel", choices=KERNELS, action="append")
    parser.add_argument("--arch", choices=MACHINES, default="x86_64")
    parser.add_argument("--user", action="store_true", help="run the tests as an ordinary user, not as root")
    parser.add_argument("--only", action="append", metavar="TEST", help="run this file or test, not all of them")
    parser.add_argument("--download", action="store_true", help="fetch the guests, and boot none")
    options, extra = parser.parse_known_args()
    architecture, qemu, _, _ = MACHINES[options.arch]
    install(qemu, "e2fsprogs", "python3")
    user = "/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups".split() if options.user else []
    command = [*user, "/opt/venv/bin/python", *PYTEST, *(options.only or CONFINEMENT), *extra]
    versions, failed = options.kernel or [*KERNELS], []
    home = download(architecture, versions)
    if options.download:
        return
    with tempfile.TemporaryDirectory(prefix="kernels-") as name:
        root, disk = Path(name, "root"), Path(name, "disk")
        run("cp", "-a", home / "root", root)
        stage(root / "opt", compiled=False)
        for version in versions:
            make_disk(disk, root, home / version, KERNELS[version][1], command)
            failed += [] if boot(options.arch, home / version, disk) else [version]
            disk.unlink()
    sys.exit(f"the tests failed on Linux {' and '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
