//! `sondera hook SOCKET SECONDS [NAME]`. It runs twice a tool call, so it starts no runtime and parses nothing.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use super::{DENIED, MAX_PAYLOAD_BYTES};

/// The arguments that make this program relay a hook, and deny if no answer comes within `patience`.
pub fn arguments(socket: &Path, patience: Duration) -> Vec<String> {
    vec!["hook".to_owned(), socket.to_string_lossy().into_owned(), patience.as_secs().to_string()]
}

/// Relays standard input, given the arguments after `hook`.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let (status, text) = exchange(arguments).unwrap_or_else(|error| {
        (DENIED, format!("Sondera blocked this, because its run gave no answer: {error}\n").into_bytes())
    });
    let printed = match status {
        0 => io::stdout().write_all(&text).and_then(|()| io::stdout().flush()),
        _ => io::stderr().write_all(&text),
    };
    ExitCode::from(printed.map_or(DENIED, |()| status))
}

fn exchange(mut arguments: impl Iterator<Item = OsString>) -> io::Result<(u8, Vec<u8>)> {
    let socket = arguments.next();
    let patience = arguments.next().and_then(|seconds| seconds.to_str()?.parse().ok()).map(Duration::from_secs);
    let (socket, patience) =
        socket.zip(patience).ok_or_else(|| io::Error::other("`sondera run` did not start this hook"))?;
    let mut message = arguments.next().unwrap_or_default().into_encoded_bytes();
    message.push(b'\n');
    io::stdin().take(MAX_PAYLOAD_BYTES + 1).read_to_end(&mut message)?;

    let mut stream = UnixStream::connect(socket)?;
    stream.set_write_timeout(Some(patience))?;
    stream.set_read_timeout(Some(patience))?;
    stream.write_all(&message)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    match (reply.pop(), reply.pop()) {
        (Some(status), Some(0)) => Ok((status, reply)),
        _ => Err(io::Error::other("the reply was cut short")),
    }
}
