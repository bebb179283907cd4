//! From stored cells to values, by the attributes of the CF conventions: fill values, valid ranges and packing.

use eigenstream_block::{Number, NumberType, Values, with_number};

use super::variable::{ASSUMED_FILL, STORE_FILL, Variable};
use crate::storage::room;

const ANY: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

#[derive(Clone, Debug)]
pub(crate) struct Packing {
    stored: NumberType,
    /// The type of the values.
    pub unpacked: NumberType,
    /// The stored numbers that stand for a missing value.
    markers: Vec<f64>,
    /// The least and the greatest that are valid: of the stored numbers, and of the values.
    valid: [[f64; 2]; 2],
    /// The attribute behind each marker, and behind each end of the valid range.
    marker_names: Vec<&'static str>,
    end_names: [&'static str; 2],
    scale: f64,
    offset: f64,
}

impl Packing {
    /// That of a `variable` whose cells are of the type `declared`.
    pub fn of(variable: &Variable, declared: NumberType) -> Self {
        let stored = match (
            declared,
            variable.text("_Unsigned").is_some_and(|text| text.eq_ignore_ascii_case("true")),
        ) {
            (NumberType::I8, true) => NumberType::U8,
            (NumberType::I16, true) => NumberType::U16,
            (NumberType::I32, true) => NumberType::U32,
            _ => declared,
        };
        let as_stored = |number: f64| match stored {
            NumberType::F32 => f64::from(number as f32),
            _ if stored != declared && number < 0.0 => number + 256_f64.powi(stored.size() as i32),
            _ => number,
        };
        let [scale, offset] = ["scale_factor", "add_offset"]
            .map(|name| variable.numbers(name).map(|(numbers, kind)| (numbers[0], kind)));
        let is_single = scale.iter().chain(&offset).all(|(_, kind)| *kind == NumberType::F32);
        let scale = scale.map_or(1.0, |(scale, _)| scale);
        let offset = offset.map_or(0.0, |(offset, _)| offset);
        let is_packed = (scale, offset) != (1.0, 0.0);

        let (mut markers, mut marker_names) = (Vec::new(), Vec::new());
        for name in ["_FillValue", "missing_value", ASSUMED_FILL, STORE_FILL] {
            let stated = variable.numbers(name).into_iter().flat_map(|(numbers, _)| numbers);
            for marker in stated.filter(|marker| !marker.is_nan()).map(as_stored) {
                if markers.last() != Some(&marker) {
                    markers.push(marker);
                    marker_names.push(name);
                }
            }
        }
        let mut valid = [ANY; 2];
        let mut end_names = [""; 2];
        for (name, ends) in [("valid_range", 0..2), ("valid_min", 0..1), ("valid_max", 1..2)] {
            let Some((numbers, kind)) = variable.numbers(name) else { continue };
            // A range in floats on packed integers is one of the values, and not of the stored numbers.
            let is_of_values = is_packed && kind.is_float() && !stored.is_float();
            for (end, number) in ends.zip(numbers) {
                end_names[end] = name;
                valid[usize::from(is_of_values)][end] =
                    if is_of_values { number + (end as f64 - 0.5) * scale.abs() } else { as_stored(number) };
            }
        }
        let unpacked = match stored {
            _ if !is_packed && markers.is_empty() && valid == [ANY; 2] => stored,
            _ if is_single && (stored.is_narrow_float() || (is_packed && stored.size() <= 2)) => {
                NumberType::F32
            }
            _ => NumberType::F64,
        };
        Self { stored, unpacked, markers, valid, marker_names, end_names, scale, offset }
    }

    /// The same without missing values, so that whole numbers stay whole.
    pub fn without_gaps(self) -> Self {
        let is_packed = (self.scale, self.offset) != (1.0, 0.0);
        Self {
            unpacked: if is_packed { self.unpacked } else { self.stored },
            markers: Vec::new(),
            valid: [ANY; 2],
            ..self
        }
    }

    /// Why a little-endian `cell` is missing, if an attribute makes it so.
    pub fn cause_of_gap(&self, cell: &[u8]) -> Option<String> {
        let number = Values::new(cell, self.stored).get(0);
        let value = number * self.scale + self.offset;
        let shown = if self.unpacked == NumberType::F32 {
            format!("{:?}", value as f32)
        } else {
            format!("{value:?}")
        };
        let [[least, greatest], [low, high]] = self.valid;
        if let Some(place) = self.markers.iter().position(|&marker| marker == number) {
            Some(format!("it holds {shown}, and that is {}", self.marker_names[place]))
        } else {
            let end = [number < least || value < low, number > greatest || value > high]
                .iter()
                .position(|&is_past| is_past)?;
            Some(format!("it holds {shown}, and that lies outside its {}", self.end_names[end]))
        }
    }

    pub fn changes_nothing(&self) -> bool {
        (self.scale, self.offset, self.valid) == (1.0, 0.0, [ANY; 2]) && self.markers.is_empty()
    }

    /// The values of some little-endian `cells`, in `spare` unless they are the cells themselves.
    pub fn unpack<'a>(&self, cells: &'a [u8], spare: &'a mut Vec<u8>) -> &'a [u8] {
        if self.changes_nothing() {
            return cells;
        }
        let values = room(spare, cells.len() / self.stored.size() * self.unpacked.size());
        with_number!(self.stored, N => {
        let numbers = cells.as_chunks::<{ size_of::<N>() }>().0.iter().map(|cell| N::read(cell).to_f64());
        match self.unpacked {
        NumberType::F32 => self.write(numbers, values, |value| (value as f32).to_le_bytes()),
        _ => self.write(numbers, values, f64::to_le_bytes),
        }
        });
        values
    }

    fn write<const SIZE: usize>(
        &self,
        numbers: impl Iterator<Item = f64>,
        to: &mut [u8],
        bytes: impl Fn(f64) -> [u8; SIZE],
    ) {
        let Self { valid: [[least, greatest], [low, high]], scale, offset, .. } = *self;
        let value = |number: f64, is_marker: bool| {
            let value = number * scale + offset;
            // There is no branch, so that the loop vectorises.
            let is_missing =
                is_marker | (number < least) | (number > greatest) | (value < low) | (value > high);
            bytes(if is_missing { f64::NAN } else { value })
        };
        let cells = to.as_chunks_mut::<SIZE>().0.iter_mut().zip(numbers);
        if self.markers.len() <= 2 {
            let [first, second] = [0, 1].map(|place| self.markers.get(place).copied().unwrap_or(f64::NAN));
            for (cell, number) in cells {
                *cell = value(number, (number == first) | (number == second));
            }
        } else {
            for (cell, number) in cells {
                *cell = value(number, self.markers.contains(&number));
            }
        }
    }
}
