//! Reads arbitrary bytes as a file whose extension is `FUZZ_EXTENSION`. An error is fine. A panic
//! that escapes the readers, a hang or a huge allocation is a finding. With a few small files of the
//! format in `SEEDS`: `FUZZ_EXTENSION=parquet cargo fuzz run --sanitizer none readers SEEDS`.
//! A .pgen or a .bed needs its lists, so give the prefix of one fileset in `FUZZ_LISTS` too.
#![no_main]

use eigenstream_reader::{
    Buffers, Carry, OpenOptions, ReadError, Scan, ScanOptions, Selection, Sizes, Source,
};

/// A few bytes can stand for any number of equal rows.
const MOST_CELLS: u64 = 1 << 20;
const LISTS: [&str; 4] = ["pvar", "psam", "bim", "fam"];

fn read(path: std::path::PathBuf, spare: u64) -> Result<(), ReadError> {
    let source = Source::open(&[path], &OpenOptions::default())?;
    let features = source.choose(&Selection::default())?.features;
    let scan = Scan::new(
        &source,
        &features,
        &ScanOptions {
            carry: Carry::Rest { except: Vec::new(), facts: Vec::new() },
            ..ScanOptions::default()
        },
    )?;
    let sizes = Sizes { step_rows: 4, max_block_rows: 8, partition_rows: 16 };
    let mut buffers = Buffers::new(spare);
    if scan.footprint(sizes)?.least > 1 << 28
        || source.rows().unwrap_or(0).saturating_mul(features.width() as u64) > MOST_CELLS
    {
        return Ok(());
    }
    scan.partitions(sizes).try_for_each(|partition| {
        scan.read(partition?, &mut buffers, |batch| {
            assert!(
                batch.block.width() == features.width()
                    && batch.carried.iter().all(|column| column.len() == batch.block.rows())
            );
            Ok(())
        })
    })
}

libfuzzer_sys::fuzz_target!(
    // libFuzzer's own hook would abort on the decoders' panics, which the readers turn into errors.
    init: std::panic::set_hook(Box::new(|info| eprintln!("{info}"))),
    |bytes: &[u8]| {
        let extension = std::env::var("FUZZ_EXTENSION").unwrap_or("csv".into());
        let path = std::env::temp_dir().join(format!("fuzz-{}.{extension}", std::process::id()));
        std::fs::write(&path, bytes).expect("the temporary folder is writable");
        for (prefix, list) in std::env::var("FUZZ_LISTS").iter().flat_map(|prefix| LISTS.map(|list| (prefix, list))) {
            let _ = std::os::unix::fs::symlink(format!("{prefix}.{list}"), path.with_extension(list));
        }
        let _ = read(path, if bytes.len() % 2 == 0 { 0 } else { 1 << 20 });
    }
);
