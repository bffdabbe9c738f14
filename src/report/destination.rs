//! The file that a report goes to.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process;

use miette::{IntoDiagnostic, WrapErr, miette};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, UnlinkatFlags, access, unlinkat};

use super::{Format, Report};

/// A report's place, known to be writable.
///
/// It is usually inside the workspace, where the agent could put a link to any file of the user's.
/// So the directory is held open from the start, and the report replaces whatever has its name.
pub struct Destination {
    path: PathBuf,
    format: Format,
    directory: File,
    name: OsString,
}

impl Destination {
    /// Checks that the report can be written, and leaves nothing behind. The extension gives the default format.
    pub fn prepare(path: &Path, format: Option<Format>) -> miette::Result<Self> {
        let format = format.or_else(|| Format::of(path)).ok_or_else(|| {
            let help = "end the name in `.html`, `.md`, `.sarif` or `.json`";
            miette!(help = help, "cannot tell the format of the report `{}`", path.display())
        })?;
        Self::open(path, format).into_diagnostic().wrap_err_with(|| unwritable(path))
    }

    /// A reader finds the earlier file or the whole new one, never a part.
    pub fn write(&self, report: &Report) -> miette::Result<()> {
        let written = self.with_draft(|file, draft| {
            let mut out = BufWriter::new(file);
            self.format.write(report, &mut out)?;
            out.flush()?;
            Ok(renameat(&self.directory, draft, &self.directory, self.name.as_os_str())?)
        });
        let help = "`sondera report --output FILE` writes it from the journal";
        written.map_err(|error| miette!(help = help, "{}: {error}", unwritable(&self.path)))
    }

    fn open(path: &Path, format: Format) -> io::Result<Self> {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it exists and is not a regular file"));
        }
        access(path, AccessFlags::W_OK).or_else(|errno| if errno == Errno::ENOENT { Ok(()) } else { Err(errno) })?;
        let name = path.file_name().ok_or(Errno::EISDIR)?.to_owned();
        let directory = File::open(Path::new(".").join(path.with_file_name("")))?;
        let destination = Self { path: path.to_owned(), format, directory, name };
        destination.with_draft(|_, _| Ok(()))?;
        Ok(destination)
    }

    fn with_draft(&self, fill: impl FnOnce(File, &str) -> io::Result<()>) -> io::Result<()> {
        let draft = format!(".sondera-report-{}-{:x}", process::id(), getrandom::u32().unwrap_or_default());
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(&self.directory, draft.as_str(), flags, Mode::from_bits_truncate(0o666))?;
        let filled = fill(file.into(), &draft);
        let _ = unlinkat(&self.directory, draft.as_str(), UnlinkatFlags::NoRemoveDir);
        filled
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write the report `{}`", path.display())
}
