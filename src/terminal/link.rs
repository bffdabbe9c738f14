//! The messages between Sondera and its monitor.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Every message is padded to this size, so that a reader needs no buffer that `select` cannot see.
const FRAME_BYTES: usize = 32;

/// What Sondera asks of the monitor.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Signal the program alone.
    Signal(i32),
    /// Signal the program's group, as a terminal or a shell would.
    SignalGroup(i32),
    /// Put the program in the PTY's foreground, or take that away.
    Foreground(bool),
    /// End the program, by force if it lingers.
    End,
}

/// What the monitor tells Sondera.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Report {
    /// The program runs, with this process id.
    Started(i32),
    /// The program could not be executed, with this `errno`.
    Failed(i32),
    /// The sandbox could not be made. The reason follows as text, up to the end of the stream.
    Unconfined,
    /// The program stopped or ended, with this wait status.
    Changed(i32),
}

/// Sends a message. If the peer is gone, the next [`receive`] says so.
pub fn send(mut link: &UnixStream, message: impl Serialize) {
    let mut frame = [b' '; FRAME_BYTES];
    if serde_json::to_writer(frame.as_mut_slice(), &message).is_ok() {
        let _ = link.write_all(&frame);
    }
}

pub fn receive<Message: DeserializeOwned>(mut link: &UnixStream) -> io::Result<Message> {
    let mut frame = [0; FRAME_BYTES];
    link.read_exact(&mut frame)?;
    Ok(serde_json::from_slice(&frame)?)
}
