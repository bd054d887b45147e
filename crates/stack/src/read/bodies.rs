//! Checks that job bodies compile.

use tidemill_sandbox::SyntaxError;
use tidemill_spec::Fault;

use super::tree::{Located, Node, Span};

/// The fault of the body of `job`, if it has one that does not compile. `path` leads to the job.
pub(super) fn check(text: &str, job: &Node, path: &[&str]) -> Option<Located> {
    let body = job.get("body")?;
    if body.get("language").is_some_and(|language| language.text() != Some("js")) {
        return None;
    }
    let node = body.get("source")?;
    let source = node.text()?;
    let error = tidemill_sandbox::check(source).err()?;
    let segments = path.iter().chain(&["body", "source"]).map(|&segment| segment.to_owned()).collect();
    let SyntaxError { message, line, column, .. } = &error;
    let fault = Fault::new(segments, format!("the body does not compile: {message}")).with_remedy(format!(
        "fix line {line}, column {column} of the body, which is the inside of an async function"
    ));
    Some(Located { fault, span: find(text, &node.span, source, &error).unwrap_or_else(|| node.span.clone()) })
}

/// The place of `error` in the file, if its line is written there without escapes or folding.
fn find(text: &str, written: &Span, source: &str, error: &SyntaxError) -> Option<Span> {
    let index = (error.line as usize).checked_sub(1)?;
    let line = source.lines().nth(index)?;
    let column =
        line.char_indices().nth((error.column as usize).checked_sub(1)?).map_or(line.len(), |(at, _)| at);
    let mut end = written.start;
    let lines = text.get(written.clone())?.split_inclusive('\n').map(|raw| {
        end += raw.len();
        (end - raw.len(), raw)
    });
    // The opening quotes may have a line of their own.
    let start = lines.skip(index).take(2).find_map(|(start, raw)| Some(start + raw.find(line)?))?;
    Some(start + column..start + line.len())
}
