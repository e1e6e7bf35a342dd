//! Makes another process let go of a descriptor, with `ptrace`. It is how a test takes one probe
//! away from a running observer: the kernel detaches a link only when its last holder closes it.

/// Replaces `fd` of our child `pid` with its standard error. Its main thread must be asleep in a
/// system call, which it then resumes.
#[cfg(target_arch = "x86_64")]
pub fn sever(pid: u32, fd: u32) {
    use nix::{
        sys::{ptrace, wait::waitpid},
        unistd::Pid,
    };
    const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

    let pid = Pid::from_raw(pid as i32);
    let saved = crate::eventually(|| {
        ptrace::seize(pid, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(pid).unwrap();
        waitpid(pid, None).unwrap();
        let registers = ptrace::getregs(pid).unwrap();
        if registers.orig_rax as i64 >= 0 {
            return Ok(registers);
        }
        ptrace::detach(pid, None).unwrap();
        Err("it is not in a system call".to_owned())
    });
    let call = libc::user_regs_struct {
        rip: saved.rip - SYSCALL_INSTRUCTION_BYTES,
        rax: libc::SYS_dup2 as u64,
        orig_rax: u64::MAX,
        rdi: libc::STDERR_FILENO as u64,
        rsi: fd.into(),
        ..saved
    };
    ptrace::setregs(pid, call).unwrap();
    ptrace::step(pid, None).unwrap();
    waitpid(pid, None).unwrap();
    assert_eq!(ptrace::getregs(pid).unwrap().rax, u64::from(fd), "dup2 failed");
    ptrace::setregs(pid, saved).unwrap();
    ptrace::detach(pid, None).unwrap();
}

#[cfg(not(target_arch = "x86_64"))]
pub fn sever(_pid: u32, _fd: u32) {
    panic!("taking a probe away is written for x86_64 only");
}
