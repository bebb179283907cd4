//! Completions and man pages, from the definition of the command line.

use std::path::Path;

use eigenstream::{Error, Result};

use crate::help;

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut help::command(false), "eigenstream", &mut script);
    String::from_utf8_lossy(&script).into()
}

/// The main page, unless all pages go to a `folder`.
pub fn pages(folder: Option<&Path>) -> Result<String> {
    let mut page = Vec::new();
    let written = match folder {
        Some(folder) => std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(help::command(false), folder)),
        None => clap_mangen::Man::new(help::command(false)).render(&mut page),
    };
    written.map_err(|source| Error::Io { path: folder.unwrap_or(Path::new("-")).into(), source })?;
    Ok(String::from_utf8_lossy(&page).into())
}
