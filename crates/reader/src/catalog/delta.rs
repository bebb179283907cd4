//! Delta tables. The format's own library replays the log, and our decoder reads the files that it lists.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::scan::StatsOptions;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{ColumnMetadataKey, DataType, MetadataValue, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, KernelError};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::Url;

use super::keys::Key;
use super::listing::READ_ANYWAY;
use super::snapshot::{ListedFile, Snapshot};
use crate::columns::TableColumn;
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::storage::{Address, Session, describe, outside_any_runtime};

/// What reads a table's log and its deletion vectors.
struct Log {
    engine: Box<dyn Engine>,
    root: Url,
    /// The engine runs on its threads.
    _session: Arc<Session>,
}

/// The table in the folder `root`, as of a `version` or else the newest. One in a bucket needs its `session`.
pub(super) fn read_snapshot(
    root: &Path,
    version: Option<u64>,
    session: Option<&Arc<Session>>,
) -> Result<Snapshot, Problem> {
    let log = Arc::new(Log::open(root, session)?);
    outside_any_runtime(|| catch_panic(|| replay(&log, root, version).map_err(problem)))?
}

impl Log {
    fn open(root: &Path, session: Option<&Arc<Session>>) -> Result<Self, Problem> {
        let no_url = || Problem::Unsupported("this folder has no URL that a Delta table could be at".into());
        let (session, store, root): (_, Arc<dyn ObjectStore>, _) = match (session, Address::of(root)) {
            (Some(session), Ok(address @ Address::Bucket { bucket, key })) => {
                let mut url = Url::parse(&format!("{bucket}/")).map_err(|_| no_url())?;
                url.path_segments_mut()
                    .map_err(|()| no_url())?
                    .pop_if_empty()
                    .extend(key.split_terminator('/'))
                    .push("");
                (session.clone(), session.store(&address)?, url)
            }
            _ => (
                Session::new()?,
                Arc::new(LocalFileSystem::new()),
                Url::from_directory_path(root).map_err(|()| no_url())?,
            ),
        };
        let executor = Arc::new(TokioMultiThreadExecutor::new(session.handle()));
        let engine = Box::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build());
        Ok(Self { engine, root, _session: session })
    }

    /// Where the file lies that the log calls `listed`. That is a URL, mostly relative to the table's.
    fn path_of(&self, listed: &str) -> Result<PathBuf, KernelError> {
        let url = self.root.join(listed)?;
        // A log in a bucket must not make us read this machine's files.
        match (self.root.scheme(), url.scheme()) {
            ("file", "file") => url.to_file_path().ok(),
            (ours, theirs) if ours != "file" && theirs.starts_with(ours) => url.host_str().map(|bucket| {
                format!(
                    "{ours}://{bucket}{}",
                    percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy()
                )
                .into()
            }),
            _ => None,
        }
        .ok_or_else(|| KernelError::generic("it lists a file in another kind of store"))
    }
}

fn replay(
    log: &Arc<Log>,
    root: &Path,
    version: Option<u64>,
) -> Result<Result<Snapshot, Problem>, KernelError> {
    let builder = delta_kernel::Snapshot::builder_for(&log.root);
    let snapshot = match version {
        None => builder.build(&*log.engine)?,
        Some(version) => match builder.at_version(version).build(&*log.engine) {
            Ok(snapshot) => snapshot,
            Err(error) => {
                let newest = delta_kernel::Snapshot::builder_for(&log.root).build(&*log.engine)?.version();
                let cause =
                    if version > newest { format!("the newest is {newest}") } else { first_line(&error) };
                return Ok(Err(Problem::Unsupported(format!(
                    "this Delta table has no [[table_version={version}]]: {cause}"
                ))));
            }
        },
    };
    let schema = snapshot.schema();
    let configuration = snapshot.table_configuration();
    let mode = configuration.column_mapping_mode();
    let partitioned_by = configuration.logical_partition_columns();
    let partitions: Vec<&StructField> = partitioned_by.iter().filter_map(|name| schema.field(name)).collect();
    let in_files = schema.fields().filter(|field| !partitioned_by.contains(&field.name));
    let mut table = Snapshot {
        root: root.into(),
        version: snapshot.version(),
        columns: in_files.map(|field| column(field, mode)).collect(),
        files: Default::default(),
    };
    let scan =
        snapshot.clone().scan_builder().with_stats(StatsOptions::none()).without_row_transforms().build()?;
    for batch in scan.scan_metadata(&*log.engine)? {
        for ScanFile { path, dv_info, partition_values, .. } in
            batch?.visit_scan_files(Vec::new(), Vec::push)?
        {
            // The protocol takes an empty value for a null.
            let key = |field: &&StructField| Key {
                name: field.name.clone(),
                value: partition_values
                    .get(stored_name(field, mode))
                    .filter(|value| !value.is_empty())
                    .cloned(),
                is_text: Some([DataType::STRING, DataType::BINARY].contains(field.data_type())),
            };
            let path = log.path_of(&path)?;
            let log = log.clone();
            let deleted = move || {
                let read = || dv_info.get_row_indexes(&*log.engine, &log.root).map_err(problem);
                let rows = outside_any_runtime(|| catch_panic(read))?;
                Ok(rows.into_iter().flatten().collect())
            };
            table.files.insert(
                path,
                ListedFile { keys: partitions.iter().map(key).collect(), deleted: Box::new(deleted) },
            );
        }
    }
    Ok(Ok(table))
}

fn stored_name(field: &StructField, mode: ColumnMappingMode) -> &str {
    match field.get_config_value(&ColumnMetadataKey::ColumnMappingPhysicalName) {
        Some(MetadataValue::String(name)) if mode != ColumnMappingMode::None => name,
        _ => &field.name,
    }
}

fn column(field: &StructField, mode: ColumnMappingMode) -> TableColumn {
    fn has_parts(data_type: &DataType) -> bool {
        match data_type {
            DataType::Array(array) => has_parts(array.element_type()),
            DataType::Map(map) => has_parts(map.key_type()) || has_parts(map.value_type()),
            other => matches!(other, DataType::Struct(_)),
        }
    }
    let mut column =
        TableColumn::new(&field.name, field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id));
    column.stored_name = stored_name(field, mode).into();
    column.data_type = field.data_type().try_into_arrow().ok();
    column.has_renamed_parts = mode != ColumnMappingMode::None && has_parts(field.data_type());
    column
}

/// The library adds a backtrace to its errors where the environment asks for those.
fn first_line(error: &KernelError) -> String {
    error.to_string().lines().next().unwrap_or_default().into()
}

fn problem(error: KernelError) -> Problem {
    match error {
        KernelError::Backtraced { source, .. } => problem(*source),
        KernelError::ObjectStore(error) => describe(error),
        KernelError::IOError(error) => error.into(),
        other => Problem::Unsupported(format!(
            "this Delta table can't be read: {}; {READ_ANYWAY}",
            first_line(&other)
        )),
    }
}
