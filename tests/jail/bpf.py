"""Evaluates a seccomp filter, for the instructions that libseccomp emits."""

import struct

AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7, "i386": 0x40000003, "arm": 0x40000028}
ACTIONS = {0x7FFF0000: "allow", 0x7FC00000: "notify", 0x80000000: "kill", 0x50001: "EPERM", 0x50026: "ENOSYS"}
_JUMPS = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__, 0x45: int.__and__}


class Program:
    def __init__(self, bpf):
        self._code = list(struct.iter_unpack("=HBBI", bpf))
        # The arguments that any run has looked at. One that looked at none holds for all values.
        self.consulted = set()

    def run(self, arch, number, args=(0,) * 6):
        words = struct.unpack("=16I", struct.pack("=IIQ6Q", number, AUDIT_ARCH[arch], 0, *args))
        at = value = 0
        while True:
            operation, if_true, if_false, constant = self._code[at]
            at += 1
            if operation == 0x20:
                value = words[constant // 4]
                if constant >= 8:
                    self.consulted.add(constant // 8 - 2)
            elif operation == 0x54:
                value &= constant
            elif operation == 0x05:
                at += constant
            elif operation == 0x06:
                return ACTIONS[constant]
            else:
                at += if_true if _JUMPS[operation](value, constant) else if_false
