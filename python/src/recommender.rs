//! A retrieval model with its items, and perhaps a ranking model, ready to recommend.

use pyo3::prelude::*;
use pyo3_arrow::{PyArray, PyTable};
use xdl_inference::{DEFAULT_CANDIDATES, Filter, RankOptions, RecommendJob};

use crate::errors::raise;
use crate::predictor::Predictor;
use crate::progress::Progress;

#[pyclass(frozen, module = "xdl._native")]
pub struct Recommender(xdl_inference::Recommender);

/// What is asked of every row's list.
#[pyclass(frozen, module = "xdl._native")]
pub struct Wishes(xdl_inference::Wishes);

#[pymethods]
impl Wishes {
    #[new]
    fn new(
        top: usize,
        keep_seen: Option<bool>,
        exclude: Option<PyArray>,
        filters: Vec<(String, Vec<String>)>,
    ) -> Wishes {
        let exclude = exclude.map(|items| items.array().clone());
        let filters = filters.into_iter().map(|(column, values)| Filter { column, values });
        Wishes(xdl_inference::Wishes { top, keep_seen, exclude, filters: filters.collect() })
    }
}

#[pymethods]
impl Recommender {
    #[new]
    fn new(py: Python, predictor: &Predictor) -> PyResult<Recommender> {
        let predictor = predictor.shared();
        py.detach(|| xdl_inference::Recommender::new(predictor)).map(Recommender).map_err(raise)
    }

    /// Another, which shares this one's items.
    fn ranked_by(
        &self,
        py: Python,
        predictor: &Predictor,
        task: Option<String>,
        candidates: Option<usize>,
    ) -> PyResult<Recommender> {
        let options = RankOptions { task, candidates: candidates.unwrap_or(DEFAULT_CANDIDATES) };
        let ranking = predictor.shared().into();
        py.detach(|| self.0.ranked_by(ranking, &options)).map(Recommender).map_err(raise)
    }

    fn recommend<'py>(
        &self,
        py: Python<'py>,
        data: Vec<String>,
        keep: Vec<String>,
        wishes: &Wishes,
        progress: &Progress,
    ) -> PyResult<Bound<'py, PyAny>> {
        let batches = py.detach(|| {
            let progress = &progress.callback();
            self.0.collect(&RecommendJob { data: &data, keep: &keep, wishes: &wishes.0, progress })
        });
        let batches = batches.map_err(raise)?;
        let schema = batches[0].schema();
        PyTable::try_new(batches, schema)?.into_pyarrow(py)
    }
}
