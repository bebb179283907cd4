//! The side of a [distributed fit](super::DistributedFit) that holds the rows.

use serde::{Deserialize, Serialize};

use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::exec::{HeldColumns, Inputs, LocalExecutor};
use crate::options::{Method, Pca};
use crate::pass::{Partial, PassRequest, decoded};
use crate::plan::{KrylovPlan, Purpose};
use crate::preprocess::Recipe;
use crate::routes::unasked;

/// Up to this many features, the covariance is cheaper than the pass that any other route would need first.
const WIDEST_SUMMED: usize = 2048;

/// What travels from the fit to its tasks. `R` is a [`PassRequest`], or a reference to one.
#[derive(Serialize, Deserialize)]
pub(super) enum Order<R> {
    /// The sums of rows that are narrow and need no measuring, and else their shape.
    Begin,
    Pass {
        request: R,
        /// The features and steps, unless the request has them or leaves them to the options.
        recipe: Option<Box<Recipe>>,
    },
    /// The rows, cut into this many ranges of columns.
    Split { recipe: Box<Recipe>, pieces: usize, is_sparse: bool },
}

impl Pca {
    /// Answers a [`Turn::Read`](crate::Turn::Read) for the rows of `data`, and adds that to the answer `so_far`.
    pub fn answer(&self, request: &[u8], data: &Dataset, so_far: &mut Option<Partial>) -> Result<()> {
        let (order, options) = (decoded::<Order<PassRequest>>(request)?, &self.options);
        let sum_up = |inputs, request| {
            Ok::<_, Error>(Partial::Moments(
                self.sum_up(inputs, request, None, Purpose::Answer, None)?.0.into(),
            ))
        };
        let more = match (&order, &mut *so_far) {
            (Order::Begin, Some(Partial::Moments(state))) => {
                return self.add_rows_for(state, data, Purpose::Answer);
            }
            (Order::Begin, _) => {
                let inputs = Inputs::new(options, data)?;
                let is_narrow = inputs.recipe.features.width() <= WIDEST_SUMMED || options.passes == Some(1);
                if options.measuring().is_none()
                    && options.method.map_or(is_narrow, |method| method == Method::Covariance)
                {
                    sum_up(inputs, &PassRequest::SUMS)?
                } else {
                    Partial::Shape(LocalExecutor::new(self, &self.runtime.pool()?, inputs)?.shape()?.into())
                }
            }
            (Order::Pass { request: request @ PassRequest::Moments { recipe: own, .. }, recipe }, _) => {
                let recipe = own.as_ref().or(recipe.as_ref()).ok_or_else(unasked)?;
                sum_up(Inputs::with_recipe(data, (**recipe).clone()), request)?
            }
            (
                Order::Pass {
                    request:
                        request @ (PassRequest::Columns(_)
                        | PassRequest::FirstRows(_)
                        | PassRequest::Products { .. }),
                    recipe: Some(recipe),
                },
                _,
            ) => {
                let pool = self.runtime.pool()?;
                let mut local =
                    LocalExecutor::new(self, &pool, Inputs::with_recipe(data, (**recipe).clone()))?;
                let layout = match request {
                    PassRequest::Columns(_) => local.measuring_layout()?,
                    _ => local.planned(KrylovPlan::new)?.layout,
                };
                local.run(request, &layout, 1, None)?
            }
            _ => return Err(unasked()),
        };
        match so_far {
            Some(partial) => partial.merge(more)?,
            None => *so_far = Some(more),
        }
        Ok(())
    }

    /// Answers a [`Turn::Split`](crate::Turn::Split) for the rows of `data`, with one piece for each range of columns.
    pub fn split(&self, request: &[u8], data: &Dataset) -> Result<Vec<Vec<u8>>> {
        let Order::<PassRequest>::Split { recipe, pieces, is_sparse } = decoded(request)? else {
            return Err(unasked());
        };
        LocalExecutor::new(self, &self.runtime.pool()?, Inputs::with_recipe(data, *recipe))?
            .split(pieces, is_sparse)
    }

    /// Answers a [`Turn::ReadColumns`](crate::Turn::ReadColumns) for one range of columns, from its `pieces` in the
    /// order of their rows. There is no answer without a piece.
    pub fn answer_columns(
        &self,
        request: &[u8],
        pieces: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Option<Partial>> {
        let Order::<PassRequest>::Pass { request, recipe: Some(recipe) } = decoded(request)? else {
            return Err(unasked());
        };
        let mut columns = HeldColumns::default();
        pieces.into_iter().try_for_each(|piece| columns.push(piece.as_ref()))?;
        self.runtime.pool()?.install(|| columns.answer(&request, &recipe))
    }
}
