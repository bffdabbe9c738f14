//! The system calls that lead out of every namespace, as a seccomp program.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// Offsets into `seccomp_data`. The last is the low half of the first argument.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = if cfg!(target_endian = "little") { 16 } else { 20 };

/// `AUDIT_ARCH_*`. On any other architecture every call is refused, so the probe fails.
const NATIVE: u32 = if cfg!(target_arch = "aarch64") {
    0xc000_00b7
} else if cfg!(target_arch = "riscv64") {
    0xc000_00f3
} else {
    0xc000_003e
};
/// Where the numbers of the x32 interface begin.
const X32: u32 = 0x4000_0000;

/// The keyrings hold the user's credentials, and a ring can open the sockets that are refused here.
const ABSENT: [libc::c_long; 4] =
    [libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key, libc::SYS_io_uring_setup];

pub fn program() -> Vec<sock_filter> {
    let absent = fail(libc::ENOSYS);
    // Another interface numbers its calls differently, so it could not be filtered.
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, NATIVE, 1, 0), answer(libc::SECCOMP_RET_KILL_PROCESS)];
    program.extend([load(NUMBER), jump(BPF_JGE, X32, 0, 1), absent]);
    program.extend(ABSENT.iter().flat_map(|&call| [jump(BPF_JEQ, call as u32, 0, 1), absent]));
    // A virtual machine's sockets to its host belong to no network namespace.
    program.extend([jump(BPF_JEQ, libc::SYS_socket as u32, 0, 3), load(FIRST_ARGUMENT)]);
    program.extend([jump(BPF_JEQ, libc::AF_VSOCK as u32, 0, 1), fail(libc::EAFNOSUPPORT)]);
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    program
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips one number of instructions if the test holds, and another if not.
fn jump(test: u32, value: u32, if_so: u8, if_not: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_so, jf: if_not, k: value }
}

fn fail(errno: i32) -> sock_filter {
    answer(libc::SECCOMP_RET_ERRNO | errno as u32)
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
