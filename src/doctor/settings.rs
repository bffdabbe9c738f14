//! The layers in force, and which of them gave each setting its value.

use std::path::PathBuf;

use serde::Serialize;
use toml::Value;

use crate::config::{Config, without_credentials};

#[derive(Serialize)]
pub struct LayerInForce {
    pub kind: String,
    pub dir: Option<PathBuf>,
    pub hash: String,
    pub trusted: bool,
    pub locked_out: bool,
    pub audited: bool,
}

/// One layer's part in a setting. A list that several layers add to has one for each.
#[derive(Serialize)]
pub struct Setting {
    pub key: &'static str,
    pub value: Value,
    pub layer: String,
}

pub fn layers(config: &Config) -> Vec<LayerInForce> {
    let describe = |layer: &crate::config::Layer| LayerInForce {
        kind: layer.kind.to_string(),
        dir: layer.dir.clone(),
        hash: layer.hash(),
        trusted: layer.trusted,
        locked_out: layer.locked_out,
        audited: layer.audited,
    };
    config.layers.iter().map(describe).collect()
}

/// Device management collects these, so no password may be in them.
pub fn in_force(config: &Config) -> Vec<Setting> {
    let parts = config.keys().flat_map(|key| config.origins(key).map(move |layer| (key, layer)));
    let setting = |(key, layer): (_, &crate::config::Layer)| {
        Some(Setting { key, value: without_credentials(key, layer.value(key)?), layer: layer.kind.to_string() })
    };
    parts.filter_map(setting).collect()
}
