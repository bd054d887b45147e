//! Lists the pages, so that a new one is tested without being named anywhere.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..").canonicalize()?;
    let mut modules = String::new();
    for (prefix, folder) in [("root", root.clone()), ("docs", root.join("docs"))] {
        for entry in fs::read_dir(folder)? {
            let page = entry?.path();
            let name = page.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            if let Some(stem) = name.strip_suffix(".md") {
                let module = stem.replace(|it: char| !it.is_ascii_alphanumeric(), "_");
                writeln!(modules, "#[doc = include_str!({page:?})]\nmod {prefix}_{module} {{}}")?;
            }
        }
    }
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    println!("cargo::rerun-if-changed={}", root.join("README.md").display());
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("pages.rs"), modules)?)
}
