//! Options from a TOML file. Each becomes the flag of the same name, so both are checked alike.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use crate::args::Cli;
use crate::help;

const MAX_BYTES: u64 = 16 << 20;

/// Parses `arguments`, with the options of any `--config` file that they don't override.
pub fn parse(mut arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let command =
        if has("-h") || has("--help") || has("help") { help::command(has("-h")) } else { Cli::command() };
    let mut cli = command.clone().ignore_errors(true);
    // A first parse, in which the file may still owe what is required.
    let given = cli.try_get_matches_from_mut(&arguments)?;
    if let Some((name, given)) = given.subcommand()
        && let Some(path) = given.get_one::<PathBuf>("config")
    {
        cli.build();
        let refuse = |complaint: String| {
            clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {complaint}\n", path.display()))
        };
        let (flags, positionals) =
            from_file(&cli, name, given, read(path).map_err(refuse)?).map_err(refuse)?;
        let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
        arguments.splice(end..end, flags);
        arguments.extend(positionals);
    }
    Cli::from_arg_matches(&command.try_get_matches_from(arguments)?)
}

fn read(path: &Path) -> Result<Table, String> {
    if path.metadata().is_ok_and(|found| found.len() > MAX_BYTES) {
        return Err(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20));
    }
    std::fs::read_to_string(path)
        .map_err(|error| error.to_string())?
        .parse()
        .map_err(|error: toml::de::Error| error.to_string())
}

fn find<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let is_it = |arg: &&Arg| {
        *arg.get_id() == key.replace('-', "_")
            || arg.get_short().is_some_and(|short| key == short.to_string())
    };
    command.get_arguments().filter(|arg| !["config", "help"].contains(&arg.get_id().as_str())).find(is_it)
}

/// Keys at the top serve every command that has them, and a `[command]` table overrides those.
fn from_file(
    cli: &Command,
    name: &str,
    given: &ArgMatches,
    file: Table,
) -> Result<(Vec<OsString>, Vec<OsString>), String> {
    let command = cli.find_subcommand(name).expect("it was just parsed");
    let (mut own, mut shared) = (Vec::new(), Vec::new());
    for (key, value) in &file {
        match (value, cli.find_subcommand(key)) {
            (Value::Table(section), Some(owner)) => {
                for (inner, value) in section {
                    let arg = find(owner, inner).ok_or_else(|| format!("`{key}` has no option '{inner}'"))?;
                    own.extend((key == name).then_some((arg, value)));
                }
            }
            _ if cli.get_subcommands().any(|any| find(any, key).is_some()) => {
                shared.extend(find(command, key).map(|arg| (arg, value)))
            }
            _ => return Err(format!("no command has an option '{key}'")),
        }
    }

    let clash = |a: &Arg, b: &Arg| {
        let in_one_group = command.get_groups().any(|group| {
            !group.clone().is_multiple()
                && [a, b].iter().all(|arg| group.get_args().any(|id| id == arg.get_id()))
        });
        a == b
            || in_one_group
            || command.get_arg_conflicts_with(a).contains(&b)
            || command.get_arg_conflicts_with(b).contains(&a)
    };
    let is_given = |arg: &&Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut settled: Vec<&Arg> =
        command.get_arguments().filter(|arg| arg.get_id() != "help").filter(is_given).collect();
    let (mut flags, mut positionals) = (Vec::new(), Vec::new());
    for (mut level, is_shared) in [(own, false), (shared, true)] {
        level.retain(|(arg, _)| !settled.iter().any(|other| clash(arg, other)));
        for (arg, value) in level {
            settled.push(arg);
            if is_shared && find(command, "if_applicable").is_some() {
                flags.push(format!("--if-applicable={}", arg.get_id()).into());
            }
            for text in texts(arg, value)? {
                match (arg.get_long(), text) {
                    (Some(long), None) => flags.push(format!("--{long}").into()),
                    (Some(long), Some(text)) => flags.push(format!("--{long}={text}").into()),
                    (None, text) => positionals.push((arg.get_index(), text.unwrap_or_default().into())),
                }
            }
        }
    }
    positionals.sort_by_key(|(index, _)| *index);
    Ok((flags, positionals.into_iter().map(|(_, text)| text).collect()))
}

/// One item for each time that the flag is given: its value, or nothing for a switch.
fn texts(arg: &Arg, value: &Value) -> Result<Vec<Option<String>>, String> {
    let is_name_list =
        ["annotations", "columns", "exclude", "group_by", "ids", "keep"].contains(&arg.get_id().as_str());
    let single = |value: &Value| match value {
        Value::String(text) => Ok(Some(text.clone())),
        Value::Integer(number) => Ok(Some(number.to_string())),
        Value::Float(number) => Ok(Some(number.to_string())),
        _ => Err(format!("'{}' needs text or a number", arg.get_id())),
    };
    match value {
        Value::Boolean(is_on) if !arg.get_action().takes_values() => {
            Ok(is_on.then_some(None).into_iter().collect())
        }
        _ if !arg.get_action().takes_values() => Err(format!("'{}' needs true or false", arg.get_id())),
        Value::Array(items) if items.is_empty() && is_name_list => Ok(vec![Some(String::new())]),
        // An item of a list is one name, whatever commas it has.
        Value::Array(items) => items
            .iter()
            .map(|item| {
                Ok(single(item)?.map(|text| if is_name_list { text.replace(',', "\\,") } else { text }))
            })
            .collect(),
        other => Ok(vec![single(other)?]),
    }
}
