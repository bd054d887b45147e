use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tidemill_spec::{json_schema, quoted, schema_names};

use crate::{Global, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(default_value = "stack", conflicts_with = "dir", help = format!("One of {}", names()))]
    name: String,
    /// Write every schema to NAME.schema.json in this folder
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Write nothing, and fail if a file in the folder is missing or out of date
    #[arg(long, requires = "dir")]
    check: bool,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let Some(folder) = self.dir else { return output::verbatim(&text(&self.name)?) };
        let verb =
            if self.check { check(&folder).map(|()| "checked") } else { write(&folder).map(|()| "wrote") };
        output::changed(global.json, verb?, schema_names().count() as u64, "schema")
    }
}

fn names() -> String {
    schema_names().collect::<Vec<_>>().join(", ")
}

fn text(name: &str) -> Result<String> {
    let schema =
        json_schema(name).with_context(|| format!("no schema {}; use one of {}", quoted(name), names()))?;
    Ok(format!("{schema:#}\n"))
}

fn path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.schema.json"))
}

fn write(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for name in schema_names() {
        let path = path(folder, name);
        fs::write(&path, text(name)?).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn check(folder: &Path) -> Result<()> {
    let mut stale = Vec::new();
    for name in schema_names() {
        let path = path(folder, name);
        // By lines, since Git may check the files out with either line ending.
        if !fs::read_to_string(&path).unwrap_or_default().lines().eq(text(name)?.lines()) {
            stale.push(path.display().to_string());
        }
    }
    ensure!(stale.is_empty(), "missing or out of date: {}; run this again without --check", stale.join(", "));
    Ok(())
}
