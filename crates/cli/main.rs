//! The `eigenstream` command.

fn main() -> std::process::ExitCode {
    eigenstream_cli::run(std::env::args_os().collect()).into()
}
