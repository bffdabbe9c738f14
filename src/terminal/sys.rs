//! The system calls that Rust cannot check, behind functions that are safe to call.
#![expect(unsafe_code, reason = "signal dispositions, descriptors and the time between fork and exec")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::select::{FdSet, select};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, raise, sigaction};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::{Pid, getpgrp, getpid, setpgid, setsid, tcsetpgrp};
use portable_pty::{MasterPty, PtySize};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Signals that arrive as readable events. Dropping this restores their dispositions.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    original: Vec<(Signal, SigAction)>,
}

impl Signals {
    pub fn new(caught: &[Signal], ignored: &[Signal]) -> io::Result<Self> {
        let mut original = Vec::new();
        for &signal in caught.iter().chain(ignored) {
            original.push((signal, set_action(signal, &plain(SigHandler::SigIgn))?));
        }
        let (read, write) = UnixStream::pair()?;
        let numbers = caught.iter().map(|&signal| signal as i32);
        Ok(Self { delivery: SignalDelivery::with_pipe(read, write, WithRawSiginfo, numbers)?, original })
    }

    pub fn readable(&self) -> &UnixStream {
        self.delivery.get_read()
    }

    /// The signals since the last call, each with its sender unless that was the kernel.
    pub fn pending(&mut self) -> Vec<(Signal, Option<Pid>)> {
        let describe = |info: libc::siginfo_t| {
            // SAFETY: the field is an integer that the kernel fills, or zeroes, for the signals caught here.
            let sender = unsafe { info.si_pid() };
            Some((Signal::try_from(info.si_signo).ok()?, (sender > 0).then(|| Pid::from_raw(sender))))
        };
        self.delivery.pending().filter_map(describe).collect()
    }

    /// Has the command start with the dispositions that this process was given, as under `nohup`.
    pub fn restore_in(&self, command: &mut Command) {
        let original = self.original.clone();
        let restore = move || original.iter().try_for_each(|(signal, action)| set_action(*signal, action).map(drop));
        // SAFETY: `sigaction` is async-signal-safe, and nothing is allocated.
        unsafe { command.pre_exec(restore) };
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.original {
            let _ = set_action(*signal, action);
        }
    }
}

/// Stops this process, and the rest of its group if asked, until something continues it.
pub fn stop(signal: Signal, whole_group: bool) -> io::Result<()> {
    if signal == Signal::SIGSTOP {
        return Ok(if whole_group { killpg(getpgrp(), signal) } else { raise(signal) }?);
    }
    // Any thread may take a signal that is sent to the group, at any time. A raised one acts before the call returns.
    if whole_group {
        signal_rest_of_group(signal)?;
    }
    let previous = set_action(signal, &plain(SigHandler::SigDfl))?;
    raise(signal)?;
    set_action(signal, &previous).map(drop)
}

/// Signals every other process in this one's group.
pub fn signal_rest_of_group(signal: Signal) -> io::Result<()> {
    let previous = set_action(signal, &plain(SigHandler::SigIgn))?;
    killpg(getpgrp(), signal)?;
    set_action(signal, &previous).map(drop)
}

/// Ends this process by a signal, without a core file to overwrite the program's.
pub fn die_by(signal: i32) {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // SAFETY: the default disposition runs no code of ours. The raw calls also take real-time signals.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Makes sure that children can be waited for, even if the launcher ignored `SIGCHLD`.
pub fn keep_children() -> io::Result<()> {
    set_action(Signal::SIGCHLD, &plain(SigHandler::SigDfl)).map(drop)
}

/// Waits until the child ends, stops or continues.
pub fn wait(child: Pid) -> io::Result<ExitStatus> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call. nix's wrapper would lose a death by a real-time signal.
        match Errno::result(unsafe { libc::waitpid(child.as_raw(), &mut status, libc::WUNTRACED | libc::WCONTINUED) }) {
            Err(Errno::EINTR) => {}
            result => return Ok(result.map(|_| ExitStatus::from_raw(status))?),
        }
    }
}

/// Leaves a descriptor open in the command, under the number returned. It must live until the spawn.
pub fn bequeath(command: &mut Command, descriptor: BorrowedFd) -> RawFd {
    let number = descriptor.as_raw_fd();
    // SAFETY: `fcntl` is async-signal-safe, and touches no memory.
    unsafe { command.pre_exec(move || Ok(Errno::result(libc::fcntl(number, libc::F_SETFD, 0)).map(drop)?)) };
    number
}

/// Takes a descriptor that the parent bequeathed, and keeps it from children. Call it once for each.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the first call proves that the descriptor is open, and nothing else in a new process owns it.
    unsafe {
        Errno::result(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// Has the command lead a new session on a terminal, which must stay open until the spawn.
pub fn lead_session(command: &mut Command, terminal: BorrowedFd) {
    let terminal = terminal.as_raw_fd();
    // SAFETY: both calls are async-signal-safe, and this `ioctl` takes no pointer.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            Ok(Errno::result(libc::ioctl(terminal, libc::TIOCSCTTY as _, 0)).map(drop)?)
        })
    };
}

/// Has the command lead a new process group, in the foreground of a terminal if one is given.
pub fn lead_group(command: &mut Command, foreground_of: Option<OwnedFd>) {
    let enter = move || {
        setpgid(getpid(), getpid())?;
        Ok(foreground_of.iter().try_for_each(|terminal| tcsetpgrp(terminal, getpid()))?)
    };
    // SAFETY: these calls are async-signal-safe, and nothing is allocated.
    unsafe { command.pre_exec(enter) };
}

/// Has the command start with this signal mask.
pub fn set_mask_in(command: &mut Command, mask: SigSet) {
    // SAFETY: `pthread_sigmask` is async-signal-safe.
    unsafe { command.pre_exec(move || Ok(mask.thread_set_mask()?)) };
}

/// The PTY's leading end as a plain file. The crate's own writer types an end of file when it is dropped.
pub fn leader_file(leader: &dyn MasterPty) -> io::Result<File> {
    let number = leader.as_raw_fd().ok_or(io::ErrorKind::Unsupported)?;
    // SAFETY: `leader` keeps the descriptor open while it is borrowed.
    Ok(unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?.into())
}

pub fn window_size(terminal: &File) -> io::Result<PtySize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this `ioctl` fills one `winsize`.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) })?;
    Ok(PtySize { rows: size.ws_row, cols: size.ws_col, pixel_width: size.ws_xpixel, pixel_height: size.ws_ypixel })
}

/// Waits until a descriptor is ready, and returns the readable ones. macOS cannot `poll` a terminal.
pub fn ready<'fd>(
    reads: &[BorrowedFd<'fd>],
    writes: &[BorrowedFd<'fd>],
    limit: Option<Duration>,
) -> io::Result<FdSet<'fd>> {
    let [mut reads, mut writes] = [reads, writes].map(|descriptors| {
        let mut set = FdSet::new();
        descriptors.iter().for_each(|&descriptor| set.insert(descriptor));
        set
    });
    let mut limit = limit.map(|limit| TimeVal::milliseconds(limit.as_millis() as i64));
    match select(None, &mut reads, &mut writes, None, limit.as_mut()) {
        Ok(_) => Ok(reads),
        Err(Errno::EINTR) => Ok(FdSet::new()),
        Err(errno) => Err(errno.into()),
    }
}

fn plain(handler: SigHandler) -> SigAction {
    SigAction::new(handler, SaFlags::empty(), SigSet::empty())
}

fn set_action(signal: Signal, action: &SigAction) -> io::Result<SigAction> {
    // SAFETY: every action here is the default, "ignore", or one that the kernel handed back for this signal.
    Ok(unsafe { sigaction(signal, action) }?)
}
