use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use tidemill_stack::{Migration, Source, Version};

use crate::{Global, Reported, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The major version of the ObjectStack schemas that the files were written for
    #[arg(long, value_name = "VERSION")]
    from: WrittenFor,
    /// Make the edits, rather than only list them
    #[arg(long)]
    write: bool,
    /// YAML, JSON or TOML files, each holding a stack, a job or a mapping
    #[arg(required = true, value_name = "FILE", value_parser = crate::arguments::file())]
    files: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WrittenFor {
    #[value(name = "16")]
    V16,
    #[value(name = "17")]
    V17,
}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let mut all_done = true;
        for path in &self.files {
            match self.migrate(path) {
                Ok(migration) => self.print(&path.to_string_lossy(), &migration, global)?,
                Err(why) => {
                    output::note(why);
                    all_done = false;
                }
            }
        }
        if all_done { Ok(()) } else { Err(Reported.into()) }
    }

    fn migrate(&self, path: &Path) -> Result<Migration, String> {
        let from = match self.from {
            WrittenFor::V16 => Version::V16,
            WrittenFor::V17 => Version::V17,
        };
        let migration =
            Source::read(path).and_then(|source| source.migrate(from)).map_err(|r| r.to_string())?;
        if self.write {
            migration
                .write(path)
                .map_err(|error| format!("error: cannot write {}: {error}", path.display()))?;
        }
        Ok(migration)
    }

    fn print(&self, file: &str, Migration { edits, manual, .. }: &Migration, global: &Global) -> Result<()> {
        if global.json {
            let written = self.write && !edits.is_empty();
            return output::json(
                &json!({"file": file, "written": written, "edits": edits, "manual": manual}),
            );
        }
        let count = if edits.len() == 1 { "1 edit".to_owned() } else { format!("{} edits", edits.len()) };
        let summary = match (edits.is_empty(), self.write) {
            (true, _) => "no edits to make".to_owned(),
            (false, true) => format!("made {count}"),
            (false, false) => format!("{count} to make; add --write to apply"),
        };
        output::line(format_args!("{}: {summary}", output::escape(file)))?;
        if !edits.is_empty() {
            let rows = edits.iter().map(|edit| {
                [
                    &edit.path,
                    edit.before.as_deref().unwrap_or("(absent)"),
                    edit.after.as_deref().unwrap_or("(deleted)"),
                ]
            });
            output::table(&["PATH", "BEFORE", "AFTER"], rows)?;
        }
        for work in manual {
            output::line(output::escape(&format!("manual: {}: {}", work.path, work.reason)))?;
        }
        Ok(())
    }
}
