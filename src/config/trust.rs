//! The record of which project layers the user trusts: one file a project, holding its layer's hash.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::Layer;

/// Trusts the layer as it is now. Any later change to its files ends that.
pub fn grant(data_dir: &Path, layer: &Layer) -> io::Result<()> {
    let dir = data_dir.join("trust");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    let mut file = tempfile::NamedTempFile::new_in(&dir)?;
    writeln!(file, "{}\n{}", layer.hash(), place(layer).display())?;
    file.persist(record(data_dir, layer))?;
    Ok(())
}

/// Forgets the layer, and says whether it had been trusted in any version.
pub fn revoke(data_dir: &Path, layer: &Layer) -> io::Result<bool> {
    match fs::remove_file(record(data_dir, layer)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

pub(super) fn is_trusted(data_dir: &Path, layer: &Layer) -> bool {
    fs::read_to_string(record(data_dir, layer)).is_ok_and(|text| text.lines().next() == Some(&layer.hash()))
}

fn record(data_dir: &Path, layer: &Layer) -> PathBuf {
    data_dir.join("trust").join(hex::encode(Sha256::digest(place(layer).as_os_str().as_encoded_bytes())))
}

/// The directory that holds `.sondera`, which is not itself resolved: a link to a trusted layer earns no trust.
fn place(layer: &Layer) -> PathBuf {
    let project = layer.dir.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    project.canonicalize().unwrap_or_else(|_| project.to_owned())
}
