//! Completions and man pages, from the definition of the command line.

use std::path::Path;

use clap::CommandFactory;
use eigenstream::{Error, Result};

use crate::args::Cli;

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "eigenstream", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// The main page, unless all pages go to a `folder`.
pub fn pages(folder: Option<&Path>) -> Result<String> {
    let mut page = Vec::new();
    let written = match folder {
        Some(folder) => {
            std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        }
        None => clap_mangen::Man::new(Cli::command()).render(&mut page),
    };
    written.map_err(|source| Error::Io { path: folder.unwrap_or(Path::new("-")).into(), source })?;
    Ok(String::from_utf8_lossy(&page).into())
}
