//! Facts of a row that steps need beside its features, such as its covariates. They travel as one label a row.

use std::borrow::Cow;

use crate::side::LabelBuffer;

const MISSING: u8 = 0;
const NUMBER: u8 = 1;
const LEVEL: u8 = 2;

/// One value of a column that is no feature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact<'a> {
    /// A null or a NaN.
    Missing,
    /// A number, or a time in seconds.
    Number(f64),
    /// A text, or the level of a category.
    Level(&'a str),
}

impl<'a> Fact<'a> {
    /// The facts that were [written](Self::write) into a `label`, in their order.
    #[inline]
    pub fn all_in(mut label: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let kind = *label.split_off_first()?;
            let head = *label.split_off(..8)?.first_chunk()?;
            Some(match kind {
                NUMBER => Self::Number(f64::from_le_bytes(head)),
                LEVEL => {
                    Self::Level(str::from_utf8(label.split_off(..u64::from_le_bytes(head) as usize)?).ok()?)
                }
                _ => Self::Missing,
            })
        })
    }

    /// Appends it to the label of the current row.
    #[inline]
    pub fn write(self, to: &mut LabelBuffer) {
        let (kind, head, text) = match self {
            Self::Missing => (MISSING, [0; 8], ""),
            Self::Number(number) => (NUMBER, number.to_le_bytes(), ""),
            Self::Level(text) => (LEVEL, (text.len() as u64).to_le_bytes(), text),
        };
        to.write(&[kind]);
        to.write(&head);
        to.write(text.as_bytes());
    }

    /// The fact as the level of a category. A file may hold such levels as plain numbers.
    pub fn level(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Missing => None,
            Self::Number(number) => Some(number.to_string().into()),
            Self::Level(text) => Some(text.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_come_back_as_they_were_written() {
        let facts = [Fact::Level("ä"), Fact::Missing, Fact::Number(-0.5), Fact::Level("")];
        let mut buffer = LabelBuffer::default();
        for fact in facts {
            fact.write(&mut buffer);
        }
        buffer.end_row();
        assert!(Fact::all_in(buffer.labels().get(0)).eq(facts));
    }
}
