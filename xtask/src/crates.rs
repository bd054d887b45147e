//! The crates that are published.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{self, cargo};

pub(crate) struct Crate {
    pub(crate) name: String,
    pub(crate) version: String,
    /// All but `default`.
    pub(crate) features: Vec<String>,
}

pub(crate) fn published() -> Result<Vec<Crate>> {
    let metadata: Value =
        serde_json::from_str(&process::capture(&mut cargo("metadata --no-deps --format-version 1"))?)?;
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    let read = |package: &Value| {
        Some(Crate {
            name: package["name"].as_str()?.to_owned(),
            version: package["version"].as_str()?.to_owned(),
            features: package["features"]
                .as_object()?
                .keys()
                .filter(|it| *it != "default")
                .cloned()
                .collect(),
        })
    };
    let crates: Option<_> = packages.iter().filter(|it| it["publish"].is_null()).map(read).collect();
    crates.context("cargo describes a package in an unknown form")
}
