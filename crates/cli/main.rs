//! The `eigenstream` command.

#[global_allocator]
static ALLOCATOR: eigenstream_cli::Allocator = eigenstream_cli::Allocator;

fn main() -> std::process::ExitCode {
    eigenstream_cli::run(std::env::args_os().collect()).into()
}
