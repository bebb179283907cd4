//! The container of models and states: safetensors, with one JSON metadata entry and a checksum.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use eigenstream_reader::{Features, Naming, Problem, ReadError, is_url, open_url, shown};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// safetensors writes its metadata in hash order, so a second key would make the bytes vary.
const KEY: &str = "eigenstream";
/// The latest. A file has the earliest version that can express it.
const VERSION: u32 = 4;
pub(crate) const MODEL: &str = "model";
pub(crate) const STATE: &str = "state";
pub(crate) const GROUPS: &str = "set of models";
/// The name of the one tensor of a container that holds plain bytes.
const BYTES: &str = "bytes";
const UNSET: &str = "00000000000000000000000000000000";
/// The limit of the safetensors format.
const MAX_HEADER: u64 = 100_000_000;

/// What every file says of itself.
#[derive(Serialize, Deserialize)]
struct Stamp {
    kind: String,
    version: u32,
    /// The digest of the whole file, taken with zeros in this field.
    checksum: String,
}

/// The entry of a header. Its two parts are parsed one by one, since serde would hold a copy of all that is flattened.
#[derive(Serialize)]
struct Envelope<T> {
    #[serde(flatten)]
    stamp: Stamp,
    #[serde(flatten)]
    body: T,
}

pub(crate) type Tensor<'a> = (&'a str, Vec<usize>, &'a [f64]);

/// A digest of 32 hexadecimal digits.
pub(crate) fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(bytes))
}

/// The place of `checksum`, which comes before any text of the user's.
fn find(bytes: &[u8], checksum: &str) -> Option<std::ops::Range<usize>> {
    let start = bytes.windows(UNSET.len()).position(|window| window == checksum.as_bytes())?;
    Some(start..start + UNSET.len())
}

/// The format version of a file that has these features, and whose other contents need version `least`.
pub(crate) fn version_for(features: &Features, least: u32) -> u32 {
    least.max(match features.naming {
        _ if features.loci().is_some() => 4,
        Naming::VectorPart { .. } | Naming::Variant { .. } => 3,
        Naming::Index { .. } => 2,
        _ => 1,
    })
}

pub(crate) fn encode(
    kind: &str,
    version: u32,
    body: impl Serialize,
    tensors: &[Tensor<'_>],
) -> Result<Vec<u8>> {
    let views = tensors.iter().map(|(name, shape, values)| {
        (
            *name,
            TensorView::new(Dtype::F64, shape.clone(), bytemuck::cast_slice(values))
                .expect("a tensor has its shape"),
        )
    });
    seal(kind, version, body, views)
}

/// A container of plain `bytes`, which [`Container::plain_bytes`] gives back.
pub(crate) fn encode_bytes(kind: &str, version: u32, body: impl Serialize, bytes: &[u8]) -> Result<Vec<u8>> {
    seal(
        kind,
        version,
        body,
        [(BYTES, TensorView::new(Dtype::U8, vec![bytes.len()], bytes).expect("a tensor has its shape"))],
    )
}

fn seal<'a>(
    kind: &str,
    version: u32,
    body: impl Serialize,
    views: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
) -> Result<Vec<u8>> {
    let refuse =
        |cause: String| Error::Stored { file: None, reason: format!("the {kind} can't be stored: {cause}") };
    let envelope = Envelope { stamp: Stamp { kind: kind.into(), version, checksum: UNSET.into() }, body };
    let text = serde_json::to_string(&envelope).map_err(|error| refuse(error.to_string()))?;
    let mut bytes = safetensors::serialize(views, Some(HashMap::from([(KEY.into(), text)])))
        .map_err(|error| refuse(error.to_string()))?;
    let place = find(&bytes, UNSET).expect("the envelope was written");
    let checksum = digest(&bytes);
    bytes[place].copy_from_slice(checksum.as_bytes());
    Ok(bytes)
}

/// The bytes of a model or a state.
pub(crate) struct Container<'a> {
    bytes: &'a [u8],
    file: Option<&'a Path>,
    /// The memory that decoding them has to keep within, if there is a limit.
    runtime: Option<&'a Runtime>,
}

fn header_of(bytes: &[u8]) -> Option<&[u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)
}

/// The stamp and the text of the entry in a header, which is all that `bytes` need to hold.
fn entry(bytes: &[u8]) -> Option<(Stamp, String)> {
    #[derive(Deserialize)]
    struct Header {
        __metadata__: HashMap<String, String>,
    }
    let mut header: Header = serde_json::from_slice(header_of(bytes)?).ok()?;
    let text = header.__metadata__.remove(KEY)?;
    Some((serde_json::from_str(&text).ok()?, text))
}

/// A file of which the header has been read. A file of another format is not read on.
struct Opened<'a> {
    path: &'a Path,
    file: Box<dyn Read>,
    bytes: Vec<u8>,
}

impl<'a> Opened<'a> {
    fn new(path: &'a Path) -> Result<Self> {
        let file: Box<dyn Read> = if is_url(path) {
            Box::new(open_url(path)?)
        } else {
            Box::new(std::fs::File::open(path).map_err(Error::io(path))?)
        };
        let mut opened = Self { path, file, bytes: Vec::new() };
        opened.read(9)?;
        if let Some((len, b"{")) =
            opened.bytes.split_first_chunk().map(|(len, rest)| (u64::from_le_bytes(*len), rest))
            && len <= MAX_HEADER
        {
            opened.read(len)?;
        }
        Ok(opened)
    }

    /// Reads up to so many more bytes.
    fn read(&mut self, most: u64) -> Result<()> {
        let outcome = self.file.by_ref().take(most).read_to_end(&mut self.bytes);
        outcome.map(drop).map_err(|error| match error.downcast::<Problem>() {
            Ok(problem) => ReadError { file: Some(shown(self.path).display().to_string()), problem }.into(),
            Err(error) => Error::io(self.path)(error),
        })
    }

    /// The bytes of the tensors, if the header is one of this project's.
    fn tensor_bytes(&self) -> Option<u64> {
        #[derive(Deserialize)]
        struct Item {
            data_offsets: Option<(u64, u64)>,
            eigenstream: Option<serde::de::IgnoredAny>,
        }
        let items: HashMap<String, Item> = serde_json::from_slice(header_of(&self.bytes)?).ok()?;
        let end = items.values().filter_map(|item| item.data_offsets).map(|(_, end)| end).max().unwrap_or(0);
        items.values().any(|item| item.eigenstream.is_some()).then_some(end.min(1 << 50))
    }
}

/// The kind and the metadata of a file, unchecked.
pub(crate) fn peek<T: DeserializeOwned>(path: &Path) -> Option<(String, T)> {
    let (stamp, text) = entry(&Opened::new(path).ok()?.bytes)?;
    Some((stamp.kind, serde_json::from_str(&text).ok()?))
}

pub(crate) fn is_kind(path: &Path, kind: &str) -> bool {
    peek::<serde::de::IgnoredAny>(path).is_some_and(|(found, _)| found == kind)
}

pub(crate) fn is_state(path: &Path) -> bool {
    is_kind(path, STATE)
}

impl<'a> Container<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, file: None, runtime: None }
    }

    /// Reads and decodes a file, within the memory of a `runtime` if there is one.
    pub fn load<T>(
        path: &Path,
        runtime: Option<&Runtime>,
        decode: impl FnOnce(&Container<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut opened = Opened::new(path)?;
        if let Some(tensors) = opened.tensor_bytes() {
            // The tensors are copied out of the file, and the names in the header take several times their text.
            let needed = 2 * tensors + 8 * opened.bytes.len() as u64;
            Container { bytes: &[], file: Some(path), runtime }.require(needed)?;
            opened.read(u64::MAX)?;
        }
        decode(&Container { bytes: &opened.bytes, file: Some(path), runtime })
    }

    /// Fails unless so many `bytes` fit beside the file's own.
    pub fn require(&self, bytes: u64) -> Result<()> {
        let Some((runtime, path)) = self.runtime.zip(self.file) else { return Ok(()) };
        runtime
            .holding(&format!("loading {}", shown(path).display()), self.bytes.len() as u64 + bytes)
            .map(drop)
    }

    fn refuse(&self, reason: String) -> Error {
        Error::Stored { file: self.file.map(|path| shown(path).display().to_string()), reason }
    }

    pub fn damaged(&self) -> Error {
        self.refuse("the file is damaged or cut short; restore it, or make it again".into())
    }

    /// Checks the kind, the version and the checksum, and returns the metadata.
    pub fn open<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let Some((found, text)) = entry(self.bytes) else {
            return Err(self.refuse(format!("this is not an eigenstream {kind}, or it is damaged")));
        };
        if found.version > VERSION {
            return Err(self.refuse(format!(
                "it has format version {}, and this release reads up to {VERSION}; upgrade eigenstream",
                found.version
            )));
        }
        let place = find(self.bytes, &found.checksum).ok_or_else(|| self.damaged())?;
        let mut hasher = XxHash3_128::new();
        [&self.bytes[..place.start], UNSET.as_bytes(), &self.bytes[place.end..]]
            .into_iter()
            .for_each(|part| hasher.write(part));
        if format!("{:032x}", hasher.finish_128()) != found.checksum {
            return Err(self.refuse("the file is damaged or cut short: its checksum does not match".into()));
        } else if found.kind != kind {
            let advice = match found.kind.as_str() {
                STATE => "; a fit makes a model from it",
                GROUPS => "; choose one with [[group]]",
                _ => "",
            };
            return Err(self.refuse(format!("this is a {}, where a {kind} is needed{advice}", found.kind)));
        }
        serde_json::from_str(&text).map_err(|_| self.damaged())
    }

    pub fn plain_bytes(&self) -> Result<&'a [u8]> {
        SafeTensors::deserialize(self.bytes)
            .and_then(|tensors| Ok(tensors.tensor(BYTES)?.data()))
            .map_err(|_| self.damaged())
    }

    /// A way to copy out each float64 tensor.
    pub fn tensors(&self) -> Result<impl Fn(&str) -> Option<Vec<f64>> + 'a> {
        let tensors = SafeTensors::deserialize(self.bytes).map_err(|_| self.damaged())?;
        Ok(move |name: &str| {
            let tensor = tensors.tensor(name).ok().filter(|tensor| tensor.dtype() == Dtype::F64)?;
            Some(tensor.data().as_chunks().0.iter().copied().map(f64::from_le_bytes).collect())
        })
    }
}
