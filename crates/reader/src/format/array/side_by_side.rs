//! Several variables that have the same rows, as one matrix. Each feature's name starts with that of its variable.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use eigenstream_block::{Block, NumberType, Values};

use super::others::OtherColumns;
use super::table::{ArrayTable, RowSource, Rows};
use crate::columns::{Binding, Column, Kind, Schema, check_width, feature_at};
use crate::error::Problem;
use crate::format::table::{
    Batch, Buffers, Footprint, Opened, Part, Piece, Pieces, Request, RowTimes, Sink, Table,
};
use crate::meaning::Meaning;
use crate::storage::Fingerprint;

struct SideBySide {
    variables: Vec<(Schema, ArrayTable)>,
    width: usize,
    is_single_precision: bool,
    times: Option<RowTimes>,
}

/// What a scan reads of one variable.
struct Share {
    variable: usize,
    binding: Binding,
    /// The place in a block of each of those features.
    targets: Vec<usize>,
}

/// Opens the `variables` of these `names` as one table.
pub(super) fn side_by_side(names: &[&str], variables: Vec<(Schema, ArrayTable)>) -> Result<Opened, Problem> {
    for (place, name) in names.iter().enumerate() {
        if names[..place].contains(name) {
            return Err(Problem::Ambiguous(format!("[[array]] names '{name}' twice")));
        } else if !have_same_rows(&variables[0], &variables[place])? {
            return Err(Problem::Unsupported(format!(
                "'{}' and '{name}' don't have the same rows, so [[array]] can't put them side by side",
                names[0]
            )));
        }
    }
    let width = check_width(variables.iter().map(|(schema, _)| schema.width() as u64).sum())?;
    let is_narrow = |column: &Column| matches!(column.kind, Kind::Number(found) if found.is_narrow_float());
    let is_single_precision = variables.iter().all(|(schema, _)| is_narrow(&schema.columns[0]));
    let mut columns = Vec::with_capacity(width);
    for (name, (schema, _)) in names.iter().zip(&variables) {
        let variable = feature_at("variable", name);
        columns.extend(schema.columns[..schema.width()].iter().map(|column| {
            let own = if column.name.contains('=') {
                column.name.clone()
            } else {
                feature_at("feature", &column.name)
            };
            // Each column keeps its own type, which says how coarsely it was rounded.
            Column { name: format!("{variable} {own}"), ..column.clone() }
        }));
    }
    let (first, table) = &variables[0];
    columns.extend_from_slice(&first.columns[first.width()..]);
    let meaning =
        Meaning::side_by_side(names, &Vec::from_iter(variables.iter().map(|(schema, _)| &schema.meaning)));
    let schema = Schema { columns: columns.into(), named: true, meaning, ..first.clone() };
    let times = table
        .times()
        .map(|times| RowTimes { column: times.column - first.width() + width, member: times.member.clone() });
    Ok((schema, Box::new(SideBySide { variables, width, is_single_precision, times })))
}

fn have_same_rows(
    (ours, table): &(Schema, ArrayTable),
    (theirs, other): &(Schema, ArrayTable),
) -> Result<bool, Problem> {
    let mut are_same = table.rows() == other.rows() && (ours.coordinates == 0) == (theirs.coordinates == 0);
    // A variable may have further coordinates of its own, so only the first must be shared.
    for index in
        (0..ours.coordinates.min(theirs.coordinates)).take(ours.row_axes.as_ref().map_or(1, Vec::len).max(1))
    {
        are_same &= table.coordinate(ours.width() + index)? == other.coordinate(theirs.width() + index)?;
    }
    Ok(are_same)
}

impl SideBySide {
    fn first(&self) -> &ArrayTable {
        &self.variables[0].1
    }

    /// What a `binding` of the whole reads of each variable.
    fn shares(&self, binding: &Binding) -> Vec<Share> {
        let mut shares = Vec::new();
        let mut start = 0;
        for (variable, (schema, _)) in self.variables.iter().enumerate() {
            let own = start..start + schema.width();
            let read = binding.features.iter().zip(0..).filter(|(place, _)| own.contains(place));
            let (features, targets): (Vec<usize>, Vec<usize>) =
                read.map(|(place, target)| (place - start, target)).unzip();
            start = own.end;
            if !features.is_empty() {
                let binding = Binding { width: features.len(), features, ..Binding::default() };
                shares.push(Share { variable, binding, targets });
            }
        }
        shares
    }

    fn request_for<'a>(&'a self, share: &'a Share, whole: &Request<'a>) -> Request<'a> {
        Request { schema: &self.variables[share.variable].0, binding: &share.binding, sample: None, ..*whole }
    }

    /// The variable whose chunks span the most rows, and the least rows of a partition.
    fn pace(&self, request: &Request<'_>) -> (&ArrayTable, u64) {
        let tables = self.variables.iter().map(|(_, table)| table);
        let slowest = tables.max_by_key(|table| table.held_band_rows()).expect("there are variables");
        (slowest, request.block_rows(2 << 20) as u64)
    }
}

impl Table for SideBySide {
    fn extension(&self) -> &'static str {
        self.first().extension()
    }

    fn rows(&self) -> Option<u64> {
        self.first().rows()
    }

    fn options(&self) -> &[&'static str] {
        self.first().options()
    }

    fn times(&self) -> Option<&RowTimes> {
        self.times.as_ref()
    }

    fn coordinate(&self, place: usize) -> Result<Option<ArrayRef>, Problem> {
        let Some(index) = place.checked_sub(self.width) else { return Ok(None) };
        self.first().coordinate(self.variables[0].0.width() + index)
    }

    fn middle_times(&self, name: &str, rows: Range<u64>) -> Option<Result<ArrayRef, Problem>> {
        self.first().middle_times(name, rows)
    }

    fn is_slow(&self) -> bool {
        self.variables.iter().any(|(_, table)| table.is_slow())
    }

    fn version(&self) -> Option<Fingerprint> {
        self.variables.iter().filter_map(|(_, table)| table.version()).reduce(Fingerprint::joined)
    }

    fn resident_bytes(&self) -> u64 {
        self.variables
            .iter()
            .map(|(schema, table)| 250 * schema.width() as u64 + table.resident_bytes())
            .sum()
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let mut reading = Footprint::default();
        for share in &self.shares(request.binding) {
            reading =
                reading.max(self.variables[share.variable].1.footprint(&self.request_for(share, request))?);
        }
        let (slowest, least) = self.pace(request);
        let rows = (least + slowest.held_band_rows() - 1).min(self.rows().unwrap_or(0));
        let joined = rows * request.binding.width as u64 * if self.is_single_precision { 4 } else { 8 };
        let carried_row = 32 * request.binding.carried.len() as u64;
        Ok(Footprint { carried_row, ..Footprint::fixed(reading.least + joined) })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let binding = request.binding;
        if let Some(&place) =
            binding.weights.iter().chain(&binding.carried).find(|&&place| place < self.width)
        {
            let complaint = "is a cell of one of several variables, so it can only be a feature; choose the other columns with [[keep]]";
            return Err(Problem::column(&request.schema.columns[place].name, complaint));
        }
        let shares = Arc::new(self.shares(binding));
        let mut copies = vec![None; shares.len()];
        let (slowest, least) = self.pace(&request);
        Ok(Box::new(slowest.stretches(0..self.rows().unwrap_or(0), least).map(move |rows| {
            let of_share = |(share, last): (&Share, &mut _)| {
                self.variables[share.variable].1.sources(&share.binding, rows.clone(), last)
            };
            let sources = shares.iter().zip(&mut copies).map(of_share).collect::<Result<_, _>>()?;
            let count = Some(rows.end - rows.start);
            let part = Box::new(JoinedRows { table: self, request, rows, shares: shares.clone(), sources });
            Ok(Piece { rows: count, stored_bytes: 0, part })
        })))
    }
}

struct JoinedRows<'a> {
    table: &'a SideBySide,
    request: Request<'a>,
    rows: Range<u64>,
    shares: Arc<Vec<Share>>,
    /// Where those rows lie, for each share.
    sources: Vec<Vec<RowSource>>,
}

impl JoinedRows<'_> {
    /// The cells of all its rows, one row after another.
    fn cells<T: Copy + Default>(
        &mut self,
        buffers: &mut Buffers,
        convert: impl Fn(f64) -> T,
    ) -> Result<Vec<T>, Problem> {
        let width = self.request.binding.width;
        let mut cells = vec![T::default(); (self.rows.end - self.rows.start) as usize * width];
        let mut own = Vec::new();
        for (share, sources) in self.shares.iter().zip(std::mem::take(&mut self.sources)) {
            let mut rows = cells.chunks_exact_mut(width);
            let mut place = |Batch { block, .. }: Batch<'_>| {
                for (row, joined) in (0..block.rows()).zip(&mut rows) {
                    own.clear();
                    block.copy_row(row, &mut own);
                    for (&target, &value) in share.targets.iter().zip(&own) {
                        joined[target] = convert(value);
                    }
                }
                Ok(())
            };
            let table = &self.table.variables[share.variable].1;
            let request = self.table.request_for(share, &self.request);
            for source in sources {
                Box::new(Rows { table, request, source }).read(buffers, &mut place)?;
            }
        }
        Ok(cells)
    }

    fn hand_on(&self, cells: Values<'_>, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let binding = self.request.binding;
        let step = self.request.block_rows(2 << 20);
        for first in self.rows.clone().step_by(step) {
            let rows = first..self.rows.end.min(first + step as u64);
            let coordinate =
                |place| self.table.first().coordinate_of_rows(place - self.table.width, rows.clone());
            let others = OtherColumns::from_columns(binding, coordinate)?;
            let cell = |row: u64| (row - self.rows.start) as usize * binding.width;
            let block = Block::from_rows(cells.slice(cell(rows.start)..cell(rows.end)), binding.width);
            let block = block.with_weights(others.weights()).with_origin(self.request.origin(first));
            sink(Batch { block, carried: others.carried.clone() })?;
        }
        Ok(())
    }
}

impl Part for JoinedRows<'_> {
    fn read(mut self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        if self.request.binding.all_types(self.request.schema, NumberType::is_narrow_float) {
            let cells = self.cells(buffers, |value| value as f32)?;
            self.hand_on(Values::of(&cells), sink)
        } else {
            let cells = self.cells(buffers, |value| value)?;
            self.hand_on(Values::of(&cells), sink)
        }
    }
}
