//! Lists the files of the built-in layer for the program to embed. Cases and notes stay out of it.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let mut pending = ["policies", "certs"].map(PathBuf::from).to_vec();
    pending.iter().for_each(|dir| println!("cargo::rerun-if-changed={}", dir.display()));
    let mut rows = Vec::new();
    while let Some(path) = pending.pop() {
        let name = path.to_string_lossy();
        if name.contains("/.") || name.ends_with(".cases.jsonl") || name.ends_with(".md") {
            continue;
        }
        match path.is_dir() {
            true => fs::read_dir(&path)?.try_for_each(|entry| entry.map(|entry| pending.push(entry.path())))?,
            false => {
                rows.push(format!(r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/", {name:?})))"#))
            }
        }
    }
    rows.sort();
    let out = env::var("OUT_DIR").map_err(io::Error::other)?;
    fs::write(PathBuf::from(out).join("built_in.rs"), format!("&[{}]", rows.join(",\n")))
}
