//! The `tidemill` binary.

fn main() -> std::process::ExitCode {
    tidemill_cli::main()
}
