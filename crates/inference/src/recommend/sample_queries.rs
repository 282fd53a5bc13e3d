//! Queries on which a new index's recall is measured, before any real one has come.

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, RecordBatch, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use arrow_select::take::take;
use xdl_batch::{Dense, Random};
use xdl_data::{Catalogue, Purpose};
use xdl_search::{ItemVectors, SAMPLE_QUERIES};

use crate::{Network, Predictor};

const LONGEST_HISTORY: usize = 4;

/// The model's queries for short histories or, if it reads none, the vectors of some items.
pub(super) fn sample_queries(
    predictor: &Predictor,
    catalogue: &Catalogue,
    vectors: &ItemVectors,
) -> Vec<Vec<f32>> {
    let places = drawn_places(catalogue.counts(), SAMPLE_QUERIES * LONGEST_HISTORY);
    let Dense { width, values } = of_histories(predictor, catalogue, &places)
        .unwrap_or_else(|| vectors.gather(&places[..SAMPLE_QUERIES]));
    values.chunks(width).map(<[f32]>::to_vec).collect()
}

/// Items that are drawn about as often as training has met them.
fn drawn_places(counts: &[u64], draws: usize) -> Vec<u32> {
    let mut ends = Vec::with_capacity(counts.len());
    let mut total = 0.0;
    for &count in counts {
        total += count as f64 + 1e-3;
        ends.push(total);
    }
    let mut random = Random::new(0, "sample queries");
    let draw = |_| {
        let point = f64::from(random.unit()) * total;
        ends.partition_point(|&end| end <= point).min(counts.len() - 1) as u32
    };
    (0..draws).map(draw).collect()
}

fn of_histories(predictor: &Predictor, catalogue: &Catalogue, places: &[u32]) -> Option<Dense> {
    let model = &predictor.network.model;
    let history = &model.sparse[*model.recommending()?.histories().first()?].columns[0];
    let items = take(catalogue.values(), &UInt32Array::from(places.to_vec()), None).ok()?;
    let offsets =
        OffsetBuffer::from_lengths((0..SAMPLE_QUERIES).map(|row| 1 + row % LONGEST_HISTORY));
    let field = Field::new("item", items.data_type().clone(), true);
    let lists: ArrayRef = Arc::new(ListArray::new(field.into(), offsets, items, None));
    let rows = RecordBatch::try_from_iter([(&history.name, lists)]).ok()?;
    // With no side tables, so that none is loaded for this, and what pairs with the history is null.
    let joins = Arc::new(xdl_data::Joins::new(model));
    let encoder = Network { joins, ..predictor.network.clone() }.encoder(Purpose::Recommend);
    Some(predictor.queries(&encoder, &rows, 0).ok()?.vectors)
}
