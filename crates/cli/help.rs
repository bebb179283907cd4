//! The help of each command: its flags in groups by task, or for `-h` just the few that most jobs need.

use clap::{Command, CommandFactory};

use crate::args::Cli;

/// The headings in their order, each with its flags. Those of the options for running and for text come with their structs.
const TASKS: [(&str, &str); 13] = [
    ("Output", "output to keep ids color dtype filled unshrink stale verbatim dry_run"),
    ("Components", "components variance rotate whiten normalize_output"),
    ("Choosing rows", "where rows exclude_rows sample robust seed weights counts"),
    (
        "Choosing features",
        "columns exclude columns_from features exclude_features mask_var where_feature allow_absent",
    ),
    ("Choosing genes and variants", "top_variable variable_by variable_within prune prune_window"),
    ("Missing values", "missing na"),
    (
        "Preparing the values",
        "standardize scale no_center normalize row_total log1p regress clip column_weights",
    ),
    ("Groups", "group_by skip_small_groups group skip_new_groups"),
    ("Outliers", "outliers confidence calibrate"),
    ("Scheduled runs", "cache shard align max_drift max_shift max_missing max_outliers"),
    ("What the matrix means", "array row_axes transpose annotations units logged repeated_times autosomes"),
    ("Finding and reading files", "files_from table_version plain_files raw width"),
    ("Solver", "method tol passes solver gradient_step gradient_tolerance gradient_iterations"),
];

/// The flags that `-h` shows.
const COMMON: &str = "output to components variance columns exclude where missing standardize keep outliers color metric \
    shard memory json";

/// The command line, with the help that is either brief or whole.
pub fn command(is_brief: bool) -> Command {
    let cli = Cli::command();
    if is_brief { brief(cli).mut_subcommands(brief) } else { cli.mut_subcommands(by_task) }
}

fn by_task(mut command: Command) -> Command {
    let listed =
        TASKS.iter().flat_map(|&(heading, ids)| ids.split(' ').map(move |id| (id.to_owned(), Some(heading))));
    let of_text = command
        .get_arguments()
        .filter(|arg| arg.get_help_heading().is_some_and(|own| own.starts_with("Text")));
    let of_text = Vec::from_iter(of_text.map(|arg| (arg.get_id().to_string(), None)));
    // Headings appear in the order of their flags, and a flag that is changed moves to the end.
    for (place, (id, heading)) in listed.chain(of_text).enumerate() {
        if command.get_arguments().any(|arg| *arg.get_id() == id) {
            command = command.mut_arg(id, |arg| match heading {
                Some(heading) => arg.help_heading(heading).display_order(place),
                None => arg,
            });
        }
    }
    command
}

fn brief(command: Command) -> Command {
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let first = Vec::from_iter(examples.lines().take(2)).join("\n");
    command.after_help(format!("{first}\n\n--help lists every flag.")).mut_args(|arg| {
        let is_common = arg.is_positional() || COMMON.split_whitespace().any(|id| arg.get_id() == id);
        // The first clause says enough here.
        let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        let clause = help.split([';', '[']).next().unwrap_or_default().trim().to_owned();
        arg.help(clause).help_heading(None::<&str>).hide_possible_values(true).hide(!is_common)
    })
}
