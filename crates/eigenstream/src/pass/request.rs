//! Requests: what to compute, and over which rows.

use serde::{Deserialize, Serialize};

use super::columns::ColumnRequest;
use super::groups::GroupPass;
use super::rows::RowRequest;
use super::view::View;
use crate::budget::PassLayout;
use crate::runtime::Stage;

/// One read of the rows. An executor answers it with a [`Partial`](crate::Partial).
#[derive(Serialize, Deserialize)]
pub(crate) struct Pass {
    pub view: View,
    pub request: Request,
    /// How a plan runs it on this machine. Without one, the executor follows the fold's own cut and footprint.
    #[serde(skip)]
    pub layout: Option<PassLayout>,
    /// Its number among the passes of the fit. A preview, the draw of a sample and a calibration have none.
    #[serde(skip)]
    pub number: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Rows(RowRequest),
    Columns(ColumnRequest),
    /// A request of its own for each group. It is serialised only to name its answer in the cache.
    #[serde(skip_deserializing)]
    Groups(Box<GroupPass>),
}

impl Pass {
    pub fn new(view: View, request: impl Into<Request>) -> Self {
        Self { view, request: request.into(), layout: None, number: None }
    }

    pub fn numbered(self, number: u32) -> Self {
        Self { number: Some(number), ..self }
    }

    /// What a progress hook is told.
    pub fn stage(&self) -> Stage {
        match self.request {
            Request::Rows(RowRequest::Sample(_)) => Stage::Sample,
            _ => Stage::Pass(self.number.unwrap_or(1)),
        }
    }

    /// Whether a later run may ask for it again after some files have changed. It won't ask for what came of an earlier pass.
    pub fn is_lasting(&self) -> bool {
        self.number == Some(1) && !self.view.recipe.pipeline.is_measured()
    }
}

impl<R: Into<RowRequest>> From<R> for Request {
    fn from(request: R) -> Self {
        Self::Rows(request.into())
    }
}
