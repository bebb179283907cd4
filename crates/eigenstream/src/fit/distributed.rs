//! A fit whose rows lie in other processes. The machine runs here, and its passes travel as bytes.

use super::counted::CountedFit;
use super::machine::Next;
use super::tasks::Order;
use crate::error::{Result, unasked};
use crate::model::Model;
use crate::options::Pca;
use crate::pass::rows::PiecesRequest;
use crate::pass::{Partial, Pass, Request, encoded, other_rows};
use crate::profile::MatrixShape;
use crate::runtime::Runtime;

/// About the most that one task of the Gram route holds.
const PIECE_BYTES: f64 = 128e6;

/// The side of a distributed fit that solves. Rows of up to 2,048 features take the covariance route, in one pass or two.
/// Wider ones are counted first, and then take the route that one machine would.
///
/// ```
/// use eigenstream::{Dataset, InMemory, NumberType, Pca, SharedArray, Turn};
///
/// let part = |cells: [u8; 4]| {
///     let values = SharedArray::new(cells, NumberType::U8);
///     Dataset::in_memory(InMemory::Matrix { values, width: 2, by_columns: false }, None)
/// };
/// let (pca, parts) = (Pca::new(), [part([9, 9, 3, 3])?, part([7, 5, 5, 7])?]);
/// let (mut fit, mut answer) = (pca.distributed_fit(), None);
/// let model = loop {
///     match fit.next(answer.take())? {
///         // Other processes would each do this for their own part, and their answers would be merged.
///         Turn::Read(request) => parts.iter().try_for_each(|part| pca.answer(&request, part, &mut answer))?,
///         Turn::Done(model) => break model,
///         _ => unreachable!("only wide rows are cut into columns"),
///     }
/// };
/// assert!((model.explained_variance()[0] - 12.0).abs() < 1e-12);
/// # Ok::<(), eigenstream::Error>(())
/// ```
pub struct DistributedFit {
    pca: Pca,
    /// It starts with the first answer, which shows the features.
    fit: Option<CountedFit>,
    /// The request that follows the cutting of the rows into columns.
    after_split: Option<Vec<u8>>,
    is_split: bool,
    /// The digest of the rows in the first answer by columns.
    rows_digest: Option<u64>,
}

impl std::fmt::Debug for DistributedFit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DistributedFit").field("pca", &self.pca).finish_non_exhaustive()
    }
}

/// What a [`DistributedFit`] wants next.
#[derive(Debug)]
pub enum Turn {
    /// A pass. Give these bytes to [`Pca::answer`] for every part of the rows, and merge the answers.
    Read(Vec<u8>),
    /// Give these bytes to [`Pca::split`] for every part of the rows, and keep the pieces that it makes: this many of each
    /// part. No answer is needed.
    Split(Vec<u8>, usize),
    /// A pass. Give these bytes to [`Pca::answer_columns`] with the first piece of each part, then with the second piece
    /// of each, and so on. Merge the answers in that order.
    ReadColumns(Vec<u8>),
    /// The fit is finished.
    Done(Box<Model>),
}

impl DistributedFit {
    /// Takes the merged answers to the last request, or nothing at the start.
    pub fn next(&mut self, answer: Option<Partial>) -> Result<Turn> {
        self.pca.options.check_ungrouped()?;
        if let Some(request) = self.after_split.take() {
            return Ok(Turn::ReadColumns(request));
        }
        let answer = match answer {
            None if self.fit.is_none() => return Ok(Turn::Read(encoded(&Order::Open))),
            None => return Err(unasked()),
            Some(Partial::OfPieces(rows, _)) if *self.rows_digest.get_or_insert(rows) != rows => {
                return Err(other_rows());
            }
            Some(Partial::OfPieces(_, state)) => Partial::Columns(state),
            Some(answer) => answer,
        };
        let pool = self.pca.runtime.pool()?;
        let next = match &mut self.fit {
            Some(fit) => fit.next(Some(answer), &pool)?,
            None => {
                let (fit, next) = CountedFit::open(&self.pca, answer, &pool)?;
                self.fit = Some(fit);
                next
            }
        };
        Ok(match next {
            Next::Done(model) => Turn::Done(model),
            Next::Read(pass) if matches!(pass.request, Request::Columns(_)) => self.read_columns(pass),
            Next::Read(pass) => Turn::Read(encoded(&Order::Pass(pass))),
        })
    }

    /// Asks for a `pass` of the Gram route. Before the first, the rows are cut into ranges of columns.
    fn read_columns(&mut self, pass: Box<Pass>) -> Turn {
        let view = pass.view.clone();
        let request = encoded(&Order::Pass(pass));
        if std::mem::replace(&mut self.is_split, true) {
            return Turn::ReadColumns(request);
        }
        self.after_split = Some(request);
        let profile = self.fit.as_ref().expect("it has asked").profile().after_steps(&view.recipe);
        let MatrixShape { rows, width, listed, .. } = profile.shape;
        let all_bytes = rows as f64 * listed.map_or(8.0 * width as f64, |listed| 12.0 * listed);
        let count = ((all_bytes / PIECE_BYTES) as usize).max((width / 1024).clamp(2, 16)).min(width);
        let split = Pass::new(view, PiecesRequest { count, is_sparse: listed.is_some() });
        Turn::Split(encoded(&Order::Pass(split.into())), count)
    }

    /// Lets the steps from here on have other threads, hooks or a new token to cancel them.
    pub fn set_runtime(&mut self, runtime: Runtime) {
        if let Some(fit) = &mut self.fit {
            fit.set_runtime(runtime.clone());
        }
        self.pca.runtime = runtime;
    }
}

impl Pca {
    /// Starts a fit of rows that other processes hold.
    pub fn distributed_fit(&self) -> DistributedFit {
        DistributedFit { pca: self.clone(), fit: None, after_split: None, is_split: false, rows_digest: None }
    }
}
