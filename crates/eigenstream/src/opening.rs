//! Opening inputs for a job that is known already. Genotypes then get columns for just the variants that it needs.

use std::path::Path;

use eigenstream_reader::OpenOptions;

use crate::dataset::{Dataset, paths_of};
use crate::error::Result;
use crate::model::{Groups, Model};
use crate::options::Pca;
use crate::preprocess::Wanted;
use crate::runtime::Runtime;

impl Pca {
    /// Opens inputs as [`Dataset::open_all`] does, for this fit and for its model.
    ///
    /// Genotypes are filtered and pruned as they are opened, in one read. The variants that are left out take no memory,
    /// and don't count towards the limit on columns. So a fit that chooses other variants refuses the data set.
    pub fn open(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &OpenOptions,
    ) -> Result<Dataset> {
        self.options.check()?;
        let wanted = self.options.variant_choice().map_or(Wanted::All, Wanted::ByFit);
        Dataset::open_for(&paths_of(inputs), options, (wanted, self.options.named_columns()), &self.runtime)
    }
}

fn wanted_by<'a>(models: impl Iterator<Item = &'a Model>, carried: &[String]) -> (Wanted<'a>, Vec<String>) {
    let models = Vec::from_iter(models);
    let named = models
        .iter()
        .take(1)
        .flat_map(|model| model.row_pipeline().covariates())
        .chain(carried)
        .cloned()
        .collect();
    let features = Vec::from_iter(models.iter().map(|model| model.input_features()));
    (
        if features.iter().all(|features| features.alleles().is_some()) {
            Wanted::OfModels(features)
        } else {
            Wanted::All
        },
        named,
    )
}

impl Model {
    /// Opens inputs as [`Dataset::open_all`] does, to apply this model to them. Of genotypes, only its own variants are
    /// decoded. The job may use the `carried` columns and row facts besides.
    pub fn open(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &OpenOptions,
        carried: &[String],
        runtime: &Runtime,
    ) -> Result<Dataset> {
        Dataset::open_for(&paths_of(inputs), options, wanted_by([self].into_iter(), carried), runtime)
    }
}

impl Groups {
    /// As [`Model::open`], for the variants of all its models.
    pub fn open(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &OpenOptions,
        carried: &[String],
        runtime: &Runtime,
    ) -> Result<Dataset> {
        let wanted = wanted_by(self.iter().map(|(_, model)| model), &[carried, self.group_by()].concat());
        Dataset::open_for(&paths_of(inputs), options, wanted, runtime)
    }
}
