//! The pieces that the tracks of a record are made of: packed numbers, and lists of people.

/// A list gives the number of every 64th person in full, and the others as steps from the one before.
const GROUP: usize = 64;

/// What is wrong with a record, in words that follow `that`.
pub(super) type Complaint = &'static str;

/// Numbers of a few bits each, from the low bits of the first byte up.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub bytes: &'a [u8],
    bits: usize,
}

impl Packed<'_> {
    pub fn get(self, place: usize) -> u8 {
        let bit = place * self.bits;
        if self.bits == 0 { 0 } else { self.bytes[bit / 8] >> (bit % 8) & (u8::MAX >> (8 - self.bits)) }
    }
}

/// The bytes of a record that are still to be read.
pub(super) struct Tracks<'a> {
    pub rest: &'a [u8],
    pub people: usize,
}

impl<'a> Tracks<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Complaint> {
        self.rest.split_off(..len).ok_or("ends early")
    }

    pub fn byte(&mut self) -> Result<u8, Complaint> {
        self.rest.split_off_first().copied().ok_or("ends early")
    }

    /// So many numbers of 0, 1, 2, 4 or 8 `bits`.
    pub fn packed(&mut self, count: usize, bits: usize) -> Result<Packed<'a>, Complaint> {
        Ok(Packed { bytes: self.take((count * bits).div_ceil(8))?, bits })
    }

    #[inline]
    fn varint(&mut self) -> Result<usize, Complaint> {
        let mut number = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.byte()?;
            number |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err("has too long a number")
    }

    /// Calls `visit` with each person of a list, and with a value of so many `bits` that the list has for them.
    pub fn list(&mut self, bits: usize, mut visit: impl FnMut(usize, u8)) -> Result<(), Complaint> {
        let count = self.varint()?;
        if count == 0 {
            return Ok(());
        }
        let groups = count.div_ceil(GROUP);
        let id_bytes = self.people.max(1).ilog2() as usize / 8 + 1;
        let firsts = self.take(groups * id_bytes)?;
        // The size of each group is there for readers that skip some.
        self.take(groups - 1)?;
        let values = self.packed(count, bits)?;
        for (group, first) in firsts.chunks_exact(id_bytes).enumerate() {
            let mut person = little_endian(first) as usize;
            for place in group * GROUP..count.min((group + 1) * GROUP) {
                if place > group * GROUP {
                    person += self.varint()?;
                }
                if person >= self.people {
                    return Err("lists a person whom the file does not have");
                }
                visit(person, values.get(place));
            }
        }
        Ok(())
    }

    /// The people of a list that has no values.
    pub fn listed(&mut self) -> Result<Vec<usize>, Complaint> {
        let mut people = Vec::new();
        self.list(0, |person, _| people.push(person)).map(|()| people)
    }

    /// Those of the `candidates` whose bit is set, where each has one.
    pub fn flagged(&mut self, candidates: &[usize]) -> Result<Vec<usize>, Complaint> {
        let flags = self.packed(candidates.len(), 1)?;
        Ok((0..candidates.len())
            .filter(|&place| flags.get(place) == 1)
            .map(|place| candidates[place])
            .collect())
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
