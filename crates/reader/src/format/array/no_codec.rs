//! What stands in for the codecs in a build without the `formats` feature, whose arrays all lie in memory.

use crate::error::Problem;

#[derive(Clone, Debug)]
pub(crate) enum Codec {}

impl Codec {
    pub fn decode(&self, _: Vec<u8>, _: usize) -> Result<Vec<u8>, Problem> {
        match *self {}
    }
}
