//! The command line. The flags that serialise are the library's options of the same names. They stay
//! text here, so that the library parses and checks them as it does for every other front end.

use std::path::PathBuf;

use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use eigenstream::{ExportFormat, Metric, ScoreType, Shard, Stale};
use serde::{Serialize, Serializer};

const POLICIES: [&str; 5] = ["error", "drop", "mean", "pairwise", "em"];

const EXAMPLES: &str = "\
Examples:
  eigenstream fit events/ -k 10 -o model.safetensors
  eigenstream transform model.safetensors events/ -o scores.parquet
  eigenstream inverse model.safetensors scores.parquet -o restored.parquet
  eigenstream show model.safetensors

Exit status: 0 done, 1 bad data, 2 wrong usage, 3 past a limit on drift or on a batch, 75 worth retrying, 130 interrupted.";

const FIT_EXAMPLES: &str = "\
Examples:
  eigenstream fit wine.csv --exclude class --standardize
  eigenstream fit 'vectors/*.parquet' --variance 0.95 --whiten -o model.safetensors
  eigenstream fit pixels.bin --raw u8 --width 784 -k 50 --memory 256M
  eigenstream fit events/ --where 'day>=2026-01-01' --cache cache/ --align old.safetensors -o new.safetensors";

const TRANSFORM_EXAMPLES: &str = "\
Examples:
  eigenstream transform model.safetensors events/ -o scores.parquet --keep id
  eigenstream transform model.safetensors events/ -o scores/ --outliers
  eigenstream transform model.safetensors vectors.npy -k 2 -o - | head";

const ACCUMULATE_EXAMPLES: &str = "\
Examples:
  eigenstream accumulate events/ --shard 3/16 -o part3.state
  eigenstream fit part*.state -k 10 -o model.safetensors";

/// Exact, streaming PCA of matrices larger than memory.
#[derive(Debug, Parser)]
#[command(name = "eigenstream", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

impl Cli {
    /// Whether the command applies a model, and lacks the flag of an `option` that a fit has.
    pub fn lacks(&self, option: &str) -> bool {
        let name = match self.command {
            Command::Transform(_) => "transform",
            Command::Inverse(_) => "inverse",
            Command::Evaluate(_) => "evaluate",
            Command::Report(_) => "report",
            Command::Export(_) => "export",
            _ => return false,
        };
        let cli = Self::command();
        let own = cli.find_subcommand(name).into_iter().flat_map(clap::Command::get_arguments);
        !own.chain(cli.get_arguments()).any(|arg| arg.get_id() == option)
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Find the principal components of some files or states
    #[command(after_help = FIT_EXAMPLES)]
    Fit(Box<Fit>),
    /// Write the scores of each row
    #[command(after_help = TRANSFORM_EXAMPLES)]
    Transform(Transform),
    /// Turn scores back into features
    #[command(
        after_help = "Example:\n  eigenstream inverse model.safetensors scores.parquet -o restored.parquet"
    )]
    Inverse(Mapping),
    /// Describe a model or a state
    #[command(after_help = "Example:\n  eigenstream show model.safetensors --json")]
    Show {
        #[arg(value_name = "MODEL|STATE")]
        file: PathBuf,
        /// Describe just this group's model of a folder; give it once for each column of the key
        #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
        group: Vec<String>,
    },
    /// Measure several k on some data: variance, reconstruction and neighbour recall
    #[command(after_help = "Example:\n  eigenstream evaluate model.safetensors vectors.parquet -k 32,64,128")]
    Evaluate(Evaluate),
    /// Draw a model, and the scores of some data, on one HTML page
    #[command(
        after_help = "Example:\n  eigenstream report model.safetensors wine.csv --color class -o report.html"
    )]
    #[command(mut_arg("inputs", |arg| arg.required_unless_present("model")))]
    Report(Report),
    /// Write the projection for NumPy, ONNX Runtime, FAISS or a spreadsheet, a table of loadings, or maps
    #[command(after_help = "Example:\n  eigenstream export model.safetensors --to onnx -o pca.onnx")]
    Export(Export),
    /// Sum up rows into a state, to merge or fit later
    #[command(after_help = ACCUMULATE_EXAMPLES)]
    Accumulate(Accumulate),
    /// Join states into one
    #[command(after_help = "Example:\n  eigenstream merge monday.state tuesday.state -o week.state")]
    Merge {
        /// States, or folders or globs of them
        #[arg(value_name = "STATE", required = true)]
        inputs: Vec<PathBuf>,
        /// The state to write
        #[arg(short, long, value_name = "STATE")]
        output: PathBuf,
    },
    /// Print the completions for a shell
    #[command(
        after_help = "Example:\n  eigenstream completions bash > ~/.local/share/bash-completion/completions/eigenstream"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command
    #[command(after_help = "Example:\n  eigenstream man -o ~/.local/share/man/man1")]
    Man {
        /// The folder for all pages
        #[arg(short, long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Running")]
pub struct Global {
    /// Print one JSON object in place of the summary
    #[arg(long, global = true)]
    #[serde(skip)]
    pub json: bool,
    /// The workers [default: the cores that the machine or container allows]
    #[arg(long, global = true, value_name = "N")]
    pub threads: Option<String>,
    /// A bound on peak memory, such as 512M or 4G [default: half of what the machine or container allows]
    #[arg(long, global = true, value_name = "SIZE")]
    pub memory: Option<String>,
    /// Show no progress
    #[arg(short, long, global = true)]
    #[serde(skip)]
    pub quiet: bool,
    /// Take options from a TOML file; the command line overrides it
    #[arg(long, global = true, value_name = "FILE")]
    #[serde(skip)]
    pub config: Option<PathBuf>,
    /// For tests: cut the rows into blocks this small
    #[arg(long, global = true, hide = true)]
    pub block_rows: Option<String>,
}

#[derive(Debug, Args, Serialize)]
pub struct Fit {
    /// The model to write; with --group-by, a folder
    #[arg(short, long, value_name = "MODEL")]
    #[serde(skip)]
    pub output: Option<PathBuf>,
    /// How many, or `auto` for those above the noise; `mle` is Minka's estimate [default: all]
    #[arg(short = 'k', long, value_name = "N|auto")]
    pub components: Option<String>,
    /// Keep the fewest components that pass this share of the variance; 1 keeps the rank
    #[arg(long, value_name = "FRACTION", conflicts_with = "components")]
    pub variance: Option<String>,
    /// Keep just the N most variable features, such as the highly variable genes
    #[arg(long, value_name = "N")]
    pub top_variable: Option<String>,
    /// The rule of --top-variable, as scanpy names it [default: seurat]
    #[arg(long, value_name = "RULE", value_parser = ["seurat", "seurat_v3"])]
    pub variable_by: Option<String>,
    /// Apply that rule within each batch of this column, or of row.file
    #[arg(long, value_name = "COL")]
    pub variable_within: Option<String>,
    /// Prune variants for linkage, so that no two nearby correlate above this r², such as 0.2
    #[arg(long, value_name = "R2")]
    pub prune: Option<f64>,
    /// Compare the variants that are under this many places apart [default: 1000]
    #[arg(long, value_name = "N")]
    pub prune_window: Option<usize>,
    /// Divide each feature by its standard deviation
    #[arg(long)]
    pub standardize: bool,
    /// Divide each feature by the root of its deviation, or by that of a genotype with its mean [default: binomial for PLINK, else none]
    #[arg(long, value_name = "KIND", value_parser = ["pareto", "binomial", "none"])]
    pub scale: Option<String>,
    /// Hold the scaled values to -X..X, and centre them again
    #[arg(long, value_name = "X")]
    pub clip: Option<String>,
    /// Multiply each feature's variance by its weight in a table of names and weights, or by the cosine of its latitude
    #[arg(long, value_name = "FILE|coslat")]
    #[serde(skip)]
    pub column_weights: Option<PathBuf>,
    /// Turn the kept components: to be easier to name, or to spread their variance evenly
    #[arg(long, value_name = "HOW", value_parser = ["varimax", "random"])]
    pub rotate: Option<String>,
    /// Scale the scores to unit variance
    #[arg(long)]
    pub whiten: bool,
    /// Scale each row of scores to length 1
    #[arg(long)]
    pub normalize_output: bool,
    /// Fit just the rows that belong together, while up to a quarter don't
    #[arg(long)]
    pub robust: bool,
    /// Fit on this many rows, drawn from all over the files
    #[arg(long, value_name = "N")]
    pub sample: Option<String>,
    /// The seed of --sample, --robust, --calibrate and --rotate [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<String>,
    /// Don't subtract the mean (truncated SVD)
    #[arg(long)]
    pub no_center: bool,
    /// The share of ordinary rows that the model's outlier limits pass [default: 0.99]
    #[arg(long, value_name = "FRACTION")]
    pub confidence: Option<String>,
    /// Set those limits from a sample of the fitted rows, in place of assuming that they are Gaussian
    #[arg(long)]
    pub calibrate: bool,
    /// Fit a model for each value of these columns or folder keys
    #[arg(long, value_name = "A,B")]
    #[serde(serialize_with = "joined")]
    pub group_by: Vec<String>,
    /// Leave out a group that has too few rows, with a note [default: an error]
    #[arg(long, requires = "group_by")]
    pub skip_small_groups: bool,
    /// Print the plan, and read no rows
    #[arg(long)]
    #[serde(skip)]
    pub dry_run: bool,
    /// Keep signs continuous with this earlier model, and report the drift from it
    #[arg(long, value_name = "MODEL")]
    #[serde(skip)]
    pub align: Option<PathBuf>,
    /// Exit with status 3, and write no model, if the subspace turned further than this
    #[arg(long, value_name = "DEGREES", requires = "align", value_parser = parse_degrees)]
    #[serde(skip)]
    pub max_drift: Option<f64>,
    /// Do the same if a feature's mean moved by more than X earlier deviations, or its deviation changed by a factor over 1 + X
    #[arg(long, value_name = "X", requires = "align", value_parser = parse_shift)]
    #[serde(skip)]
    pub max_shift: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub rows: Rows,
    #[command(flatten)]
    #[serde(flatten)]
    pub solving: Solving,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Solver")]
pub struct Solving {
    /// Take this route: covariance, gram or krylov [default: chosen from the shape, k and --memory]
    #[arg(long, value_name = "ROUTE")]
    pub method: Option<String>,
    /// The relative error that the krylov route reaches in each variance [default: 1e-9, or 1e-6 for values that float32 holds]
    #[arg(long, value_name = "X")]
    pub tol: Option<String>,
    /// Read the rows at most this often; the summary then says how exact the result is
    #[arg(long, value_name = "N")]
    pub passes: Option<String>,
    /// How the components are found [default: auto]
    #[arg(long, value_parser = ["auto", "eigen", "svd", "gradient"])]
    pub solver: Option<String>,
    /// The step of gradient ascent, in units of one over the variance [default: 1]
    #[arg(long, value_name = "X")]
    pub gradient_step: Option<String>,
    /// The gradient, as a share of the variance, at which a component is done [default: 1e-12]
    #[arg(long, value_name = "X")]
    pub gradient_tolerance: Option<String>,
    /// The most steps for one component [default: 100000]
    #[arg(long, value_name = "N")]
    pub gradient_iterations: Option<String>,
}

#[derive(Debug, Args)]
pub struct Accumulate {
    /// The state to write
    #[arg(short, long, value_name = "STATE")]
    pub output: PathBuf,
    /// Read only part I of N; number the parts from 0 or from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub rows: Rows,
}

/// How rows become sums.
#[derive(Debug, Args, Serialize)]
pub struct Rows {
    /// Use just these columns, by name or glob [default: the numeric columns, or the one vector column]
    #[arg(long, value_name = "A,B,x*")]
    #[serde(serialize_with = "joined")]
    pub columns: Vec<String>,
    /// Use just the features of this model; one that a file lacks is missing there
    #[arg(long, value_name = "MODEL")]
    #[serde(skip)]
    pub columns_from: Option<PathBuf>,
    /// Leave these columns out
    #[arg(long, value_name = "A,B,x*")]
    #[serde(serialize_with = "joined")]
    pub exclude: Vec<String>,
    /// Leave out the features that this file names, one a line
    #[arg(long, value_name = "FILE")]
    pub exclude_features: Option<String>,
    /// Leave out the features that fail, such as 'lat>=20', 'nonzero>=3' or 'maf>=0.01'; may be repeated
    #[arg(long, value_name = "TEST")]
    pub where_feature: Vec<String>,
    /// Keep just the features that this file names; the others still count towards a row's size
    #[arg(long, value_name = "FILE")]
    pub features: Option<String>,
    /// Do the same by this boolean column of an AnnData file's var
    #[arg(long, value_name = "COL")]
    pub mask_var: Option<String>,
    /// What to do with gaps, such as em or drop; em estimates the complete data [default: error; genotypes need none]
    #[arg(long, value_name = "POLICY", value_parser = POLICIES)]
    pub missing: Option<String>,
    /// Scale each row to length 1 before anything else
    #[arg(long)]
    pub normalize: bool,
    /// Scale each row so that its features sum to T: a number, or `median` for the rows' median sum
    #[arg(long, value_name = "T")]
    pub row_total: Option<String>,
    /// Take the logarithm of one plus each value, after any scaling of the row
    #[arg(long)]
    pub log1p: bool,
    /// Take off each feature its fit on these columns or row facts, such as site,load or time.month
    #[arg(long, value_name = "A,B")]
    #[serde(serialize_with = "joined")]
    pub regress: Vec<String>,
    /// Weight each row by this column, as numpy.cov's aweights
    #[arg(long, value_name = "COL")]
    pub weights: Option<String>,
    /// Count each row this many times, as numpy.cov's fweights
    #[arg(long, value_name = "COL", conflicts_with = "weights")]
    pub counts: Option<String>,
    /// Keep a state for each file here: later runs read only what changed, and a killed run resumes
    #[arg(long, value_name = "DIR")]
    #[serde(skip)]
    pub cache: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub input: Input,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("judged").multiple(true).args(["outliers", "max_outliers"])))]
pub struct Transform {
    /// Write just the first N components
    #[arg(short = 'k', long, value_name = "N")]
    pub components: Option<usize>,
    /// Add Hotelling's t2, the residual q, a flag, and the feature that contributes most
    #[arg(long)]
    pub outliers: bool,
    /// The share of ordinary rows that the flag passes [default: the model's]
    #[arg(long, value_name = "FRACTION", requires = "judged")]
    pub confidence: Option<f64>,
    /// What a null or a NaN leads to [default: the model's]
    #[arg(long, value_name = "POLICY", value_parser = POLICIES)]
    pub missing: Option<String>,
    /// Write the features in place of the scores, with each gap filled by the model
    #[arg(long)]
    pub filled: bool,
    /// Correct the shrinkage of rows that were not fitted, where features outnumber rows
    #[arg(long, conflicts_with = "filled")]
    pub unshrink: bool,
    /// Exit with status 3 if a feature's mean lies over X of the model's deviations away, or its deviation differs by a factor over 1 + X
    #[arg(long, value_name = "X")]
    pub max_shift: Option<f64>,
    /// Exit with status 3 if a feature is missing in more than this share of the rows
    #[arg(long, value_name = "SHARE")]
    pub max_missing: Option<f64>,
    /// Exit with status 3 if more than this share of the rows are outliers
    #[arg(long, value_name = "SHARE")]
    pub max_outliers: Option<f64>,
    /// Give null results to a row whose group has no model, with a note [default: an error]
    #[arg(long)]
    pub skip_new_groups: bool,
    /// Write only part I of N of a folder's files; the last part to finish writes _SUCCESS
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Print the plan, and read no rows
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub mapping: Mapping,
}

#[derive(Debug, Args)]
pub struct Evaluate {
    #[command(flatten)]
    pub model: ModelFile,
    /// The numbers of components [default: the powers of two, and the model's own]
    #[arg(short = 'k', long, value_name = "N,N", value_delimiter = ',')]
    pub components: Vec<usize>,
    /// The types to measure the scores in [default: f32,f16,i8,bits]
    #[arg(long, value_name = "TYPE,TYPE", value_delimiter = ',')]
    pub dtype: Vec<ScoreType>,
    /// What makes rows near: cosine or euclidean
    #[arg(long, value_name = "NAME", default_value = "cosine")]
    pub metric: Metric,
    /// The rows among which neighbours are sought [default: 5000, or what --memory holds]
    #[arg(long, value_name = "N")]
    pub sample: Option<usize>,
    /// The seed of that sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Debug, Args)]
pub struct Report {
    #[command(flatten)]
    pub model: ModelFile,
    /// The page to write
    #[arg(short, long, value_name = "PAGE.html")]
    pub output: PathBuf,
    /// Name the outliers by these columns [default: the rows' names, or the first columns that are no features]
    #[arg(long, value_name = "A,B")]
    pub ids: Option<String>,
    /// Colour the points by this column or folder key
    #[arg(long, value_name = "COL")]
    pub color: Option<String>,
    /// Score at most this many rows [default: what takes a few seconds]
    #[arg(long, value_name = "N")]
    pub sample: Option<u64>,
    /// The seed of the samples
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Debug, Args)]
pub struct Export {
    #[command(flatten)]
    pub model: ModelFile,
    /// The format: npz, onnx, faiss, csv, loadings or netcdf
    #[arg(long, value_name = "FORMAT")]
    pub to: ExportFormat,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Write just the first N components
    #[arg(short = 'k', long, value_name = "N")]
    pub components: Option<usize>,
    /// The type of the numbers [default: f64 in npz, f32 in onnx]
    #[arg(long, value_name = "f32|f64")]
    pub dtype: Option<ScoreType>,
    /// What a NaN leads to; `error` also says that the rows have no --na markers [default: the model's]
    #[arg(long, value_name = "POLICY", value_parser = POLICIES)]
    pub missing: Option<String>,
    /// Write names in CSV unchanged, even those that a spreadsheet would run
    #[arg(long)]
    pub verbatim: bool,
}

#[derive(Debug, Args)]
pub struct ModelFile {
    /// The model that `fit` wrote, or the folder of `fit --group-by`
    #[arg(id = "model", value_name = "MODEL")]
    pub path: PathBuf,
    /// Use just this group's model of that folder; give it once for each column of the key
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    pub group: Vec<String>,
}

/// What `transform` and `inverse` share.
#[derive(Debug, Args)]
pub struct Mapping {
    #[command(flatten)]
    pub model: ModelFile,
    /// A .parquet, .npy, .arrow, .csv, .tsv, .nc or .eigenvec file; a folder, for one file for each input; or - for CSV
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Carry just these columns, or none with '' [default: all that are not features]
    #[arg(long, value_name = "A,B,x*")]
    pub keep: Option<Vec<String>>,
    /// The type of the results [default: f32 for float32 or narrower floats, else f64]
    #[arg(long, value_name = "f16|f32|f64|i8|bits")]
    pub dtype: Option<ScoreType>,
    /// In a folder, what becomes of an earlier output whose input is gone: remove or keep [default: an error]
    #[arg(long, value_name = "remove|keep")]
    pub stale: Option<Stale>,
    /// Write CSV cells unchanged, even those that a spreadsheet would run
    #[arg(long)]
    pub verbatim: bool,
    #[command(flatten)]
    pub input: Input,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Input")]
pub struct Input {
    /// Files, folders, globs, Delta tables or URLs; those are s3://, gs://, az:// or https://, and - is standard input
    #[arg(value_name = "INPUT", required_unless_present = "files_from", help_heading = None::<&str>)]
    #[serde(skip)]
    pub inputs: Vec<PathBuf>,
    /// Take more inputs from this file, one a line; - is standard input
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub files_from: Option<PathBuf>,
    /// Read only the rows that pass, such as 'day>=2026-01-01'; also 'time.month in 12,1,2' or 'row.nonzero>=200', and may be repeated
    #[arg(long = "where", id = "where", value_name = "TEST")]
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// Read only the cells or the people that this file names, one a line
    #[arg(long, value_name = "FILE")]
    pub rows: Option<String>,
    /// Leave out those that this file names
    #[arg(long, value_name = "FILE")]
    pub exclude_rows: Option<String>,
    /// Let a file lack features: a gene then counts as 0, and any other as missing
    #[arg(long)]
    pub allow_absent: bool,
    /// The array to read of an HDF5, NetCDF, Zarr, .npz or safetensors file; u,v are variables side by side [default: the only one, or AnnData's X]
    #[arg(long, value_name = "NAME")]
    pub array: Option<String>,
    /// The axes of an array that are its rows, by place or name; none makes it one row [default: its time, else 0]
    #[arg(long, value_name = "A,B", allow_hyphen_values = true)]
    pub row_axes: Option<String>,
    /// Take the file's columns for the samples, and its rows for the features
    #[arg(long)]
    pub transpose: bool,
    /// With --transpose, the numeric columns that describe the features, or none with '' [default: those that show it]
    #[arg(long, value_name = "A,B,x*")]
    #[serde(serialize_with = "joined_if_given")]
    pub annotations: Vec<String>,
    /// The units of the values, whatever the files say
    #[arg(long, value_name = "UNITS")]
    pub units: Option<String>,
    /// Whether the values are logarithms already, and to which base [default: what the files record]
    #[arg(long, value_name = "no|e|BASE")]
    pub logged: Option<String>,
    /// Let several files of a field have the same times, as the members of an ensemble do
    #[arg(long)]
    pub repeated_times: bool,
    /// The number of the species' autosomes, for PLINK's files [default: 22, unless the files show more]
    #[arg(long, value_name = "N")]
    pub autosomes: Option<String>,
    /// The options that come from the top of a --config file, which serves other inputs too
    #[arg(long, hide = true)]
    pub if_applicable: Vec<String>,
    /// Read a Delta table as of this version [default: the newest]
    #[arg(long, value_name = "N")]
    pub table_version: Option<String>,
    /// Read the files as they are, whatever a table's log or a folder's own list says
    #[arg(long)]
    pub plain_files: bool,
    /// Another marker of a missing value, such as -999 or n.d.; may be repeated
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    pub na: Vec<String>,
    /// Read headerless row-major binary: f16 bf16 f32 f64 i8 u8 i16 u16 i32 u32 i64 u64
    #[arg(long, value_name = "TYPE", requires = "width")]
    pub raw: Option<String>,
    /// The values in a row of --raw, or the columns of libsvm text [default there: up to its last index]
    #[arg(long, value_name = "N")]
    pub width: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub text: Text,
}

#[derive(Debug, Args, Serialize)]
#[command(next_help_heading = "Text input (guessed unless given)")]
pub struct Text {
    /// What separates fields: one character, tab or space
    #[arg(long, value_name = "CHAR")]
    pub delimiter: Option<String>,
    /// What stands around a field that holds delimiters or line breaks: one character, or none
    #[arg(long, value_name = "CHAR|none")]
    pub quote: Option<String>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "CHAR")]
    pub decimal: Option<String>,
    /// The first row has the column names
    #[arg(long, group = "heading")]
    pub header: bool,
    /// The first row is data
    #[arg(long, group = "heading")]
    pub no_header: bool,
    /// The header has N rows; the first has the names, and the others complete those that repeat
    #[arg(long, value_name = "N", group = "heading")]
    pub header_rows: Option<String>,
    /// The lines above the table
    #[arg(long, value_name = "N")]
    pub skip_rows: Option<String>,
    /// The lines below the table
    #[arg(long, value_name = "N")]
    pub skip_footer: Option<String>,
    /// The text's encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// The index of the first column in libsvm text [default: 0 if it occurs, or the model's, else 1]
    #[arg(long, value_name = "0|1")]
    pub first_index: Option<String>,
    /// Whether the lines of libsvm text start with XGBoost's label:weight
    #[arg(long, value_name = "true|false")]
    pub label_weights: Option<String>,
}

fn parse_degrees(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|degrees| (0.0..=90.0).contains(degrees))
        .ok_or_else(|| "expected an angle from 0 to 90".into())
}

fn parse_shift(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|shift| (0.0..f64::INFINITY).contains(shift))
        .ok_or_else(|| "expected a number from 0 up, such as 3".into())
}

/// Several lists of names as one.
fn joined<S: Serializer>(lists: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&lists.join(","))
}

/// The same for a flag whose empty list differs from its default.
fn joined_if_given<S: Serializer>(lists: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    if lists.is_empty() { serializer.serialize_none() } else { joined(lists, serializer) }
}
