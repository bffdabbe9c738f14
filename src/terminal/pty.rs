//! The program's terminal, kept in the likeness of the user's.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr};
use portable_pty::{MasterPty, PtySize, native_pty_system};

use super::sys;

/// Both ends of a PTY. Dropping it hangs up on the program.
///
/// portable-pty opens and sizes it but does not spawn: it would make the program the session's leader,
/// close inherited descriptors and replace redirected streams.
pub struct Pty {
    control: Box<dyn MasterPty + Send>,
    /// Sondera's end, non-blocking.
    pub leader: File,
    /// The program's end. While it is open here, the leader never reads an end of file.
    pub follower: File,
    copied: Termios,
}

impl Pty {
    pub fn open(modes: Termios, size: PtySize) -> io::Result<Self> {
        let pair = native_pty_system().openpty(size).map_err(io::Error::other)?;
        let path = pair.master.tty_name().ok_or(io::ErrorKind::NotFound)?;
        let follower = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path)?;
        tcsetattr(&follower, SetArg::TCSANOW, &modes)?;
        let leader = sys::leader_file(&*pair.master)?;
        fcntl(&leader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { control: pair.master, leader, follower, copied: modes })
    }

    /// Takes over the user's modes if they changed. Otherwise those that the program chose stay.
    pub fn follow_modes(&mut self, modes: Termios) -> io::Result<()> {
        if modes != self.copied {
            tcsetattr(&self.follower, SetArg::TCSANOW, &modes)?;
            self.copied = modes;
        }
        Ok(())
    }

    /// The kernel tells the foreground group, and only if the size is new.
    pub fn resize(&self, size: PtySize) -> io::Result<()> {
        self.control.resize(size).map_err(io::Error::other)
    }

    /// Whether the program takes whole lines, as those that do not draw do.
    pub fn is_line_based(&self) -> bool {
        tcgetattr(&self.follower).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    /// The key that interrupts, as the user has it.
    pub fn interrupt_key(&self) -> Option<&u8> {
        self.copied.control_chars.get(SpecialCharacterIndices::VINTR as usize)
    }
}
