//! Other systems have no sandbox, and refuse a run that asks for one.

use std::path::PathBuf;

use super::Spec;

pub type Confinement = ();

pub fn enter<T>(_: Spec, _: Option<PathBuf>, _: impl FnOnce() -> T) -> anyhow::Result<(Confinement, T)> {
    anyhow::bail!("only Linux has the namespaces that it is made of")
}
