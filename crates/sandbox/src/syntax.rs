//! Compiles a body without running it.

use std::cell::Cell;

use rquickjs::{Context, Ctx, Runtime, context::EvalOptions};

/// The file name that QuickJS prints beside positions in a body.
pub(crate) const FILE_NAME: &str = "body";
pub(crate) const STACK_BYTES: usize = 512 * 1024;
const COMPILER_HEAP_BYTES: usize = 256 * 1024 * 1024;

/// Why a body does not compile, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} (line {line}, column {column})")]
#[non_exhaustive]
pub struct SyntaxError {
    /// What the compiler objected to.
    pub message: String,
    /// The line in the body's source, from 1.
    pub line: u32,
    /// The column in that line, from 1.
    pub column: u32,
}

thread_local! {
    /// Creating an engine costs far more than compiling a body, so each thread keeps one.
    static COMPILER: Cell<Option<Context>> = const { Cell::new(None) };
}

/// Checks that `source` compiles as the inside of an async function taking `ctx`. None of it runs.
///
/// # Errors
/// The first syntax error, positioned within `source`.
pub fn check(source: &str) -> Result<(), SyntaxError> {
    // A kept engine measures its stack from where it was created, so only a new one may refuse a body.
    let kept = COMPILER.take().filter(|compiler| compiler.with(|ctx| compile(&ctx, source)).is_ok());
    let compiler = match kept {
        Some(compiler) => compiler,
        None => {
            let compiler = new_compiler().map_err(|error| at_start(error.to_string()))?;
            compiler.with(|ctx| compile(&ctx, source))?;
            compiler
        }
    };
    COMPILER.set(Some(compiler));
    Ok(())
}

fn new_compiler() -> rquickjs::Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_memory_limit(COMPILER_HEAP_BYTES);
    Context::full(&runtime)
}

pub(crate) fn compile(ctx: &Ctx<'_>, source: &str) -> Result<(), SyntaxError> {
    compile_between(ctx, "async function body(ctx) {", source, "}")?;
    // Only `,` or `)` may follow an arrow function here and neither may follow a declaration, so a
    // source that closes its function early cannot pass in both forms.
    if source.contains('}') {
        compile_between(ctx, "function body() { (async (ctx) => {", source, "}) }")?;
    }
    Ok(())
}

fn compile_between(ctx: &Ctx<'_>, open: &str, source: &str, close: &str) -> Result<(), SyntaxError> {
    // A script is compiled whole before it starts, and this one ends at its first statement.
    let started = ctx.eval_with_options::<(), _>(format!("throw 0; {open}\n{source}\n{close}"), options());
    let thrown = ctx.catch();
    if started.is_ok() || thrown.as_int() == Some(0) {
        return Ok(());
    }
    let Some(exception) = thrown.as_exception() else {
        return Err(at_start("the body is too large to compile".to_owned()));
    };
    let message = exception.message().unwrap_or_default();
    let Some((line, column)) = exception.stack().as_deref().and_then(position) else {
        return Err(at_start(message));
    };
    let last_line = source.lines().count().max(1) as u32;
    if line > last_line {
        // The compiler tripped over the wrapper, which the author cannot see.
        let column = source.lines().last().map_or(0, |text| text.chars().count()) as u32 + 1;
        let message = "unexpected end of the body; a bracket, string or comment is unbalanced".to_owned();
        return Err(SyntaxError { message, line: last_line, column });
    }
    Err(SyntaxError { message, line, column })
}

fn at_start(message: String) -> SyntaxError {
    SyntaxError { message, line: 1, column: 1 }
}

/// How a wrapped body is evaluated: under its own file name, and not strict unless it says so.
pub(crate) fn options() -> EvalOptions {
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(FILE_NAME.to_owned());
    options
}

/// The innermost line and column of a stack trace that lie in the body, less the wrapper's one line.
pub(crate) fn position(stack: &str) -> Option<(u32, u32)> {
    stack.lines().find_map(|frame| {
        let mut parts = frame.trim_end_matches(')').rsplit([':', '(', ' ']);
        let column: u32 = parts.next()?.parse().ok()?;
        let line: u32 = parts.next()?.parse().ok()?;
        (parts.next()? == FILE_NAME).then_some((line.saturating_sub(1).max(1), column.max(1)))
    })
}
