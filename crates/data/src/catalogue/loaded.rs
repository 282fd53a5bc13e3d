//! A catalogue in memory.

use ahash::{AHashMap, AHashSet};
use arrow_array::{ArrayRef, RecordBatch};
use xdl_batch::Sparse;
use xdl_spec::{HISTORY_PREFIX, Model, Pooling, near_miss};

use super::items::Items;
use super::negatives::Sampler;
use crate::encoding::sparse_feature;
use crate::error::Error;
use crate::values::{Budget, Cells, Indexed};

/// Its items are in the order of falling popularity. An item's *place* is its position in that order.
pub struct Catalogue {
    items: Items,
    places: AHashMap<u64, u32>,
    offered: Option<Vec<bool>>,
    /// For each of the model's item features, a sample for each item. Its weights include its pooling.
    pub(super) features: Vec<Sparse>,
    pub(super) sampler: Sampler,
}

impl Catalogue {
    pub fn new(model: &Model, items: Items) -> Result<Catalogue, Error> {
        let features = model.item_features.iter().map(|own| item_feature(model, own, &items.rows));
        let task = model.recommending().expect("only a retrieval task has items");
        Ok(Catalogue {
            features: features.collect::<Result<_, _>>()?,
            places: items.ids.iter().copied().zip(0..).collect(),
            offered: None,
            sampler: Sampler::new(&items.counts, task.candidate.negatives),
            items,
        })
    }

    /// A catalogue that offers only the items of `table`. It still knows the `stored` ones, which
    /// histories hold.
    pub fn offering(
        model: &Model,
        stored: Option<Items>,
        table: Items,
    ) -> Result<Catalogue, Error> {
        let offered: AHashSet<u64> = table.ids.iter().copied().collect();
        if let Some(stored) = &stored {
            check_offered(model, stored, &table)?;
        }
        let parts: Vec<_> = stored.into_iter().chain([table]).collect();
        let mut catalogue = Catalogue::new(model, Items::combine(&parts)?)?;
        catalogue.offered = Some(catalogue.ids().iter().map(|id| offered.contains(id)).collect());
        Ok(catalogue)
    }

    pub fn items(&self) -> &Items {
        &self.items
    }

    /// A row for each item. The first column is [`Catalogue::values`].
    pub fn rows(&self) -> &RecordBatch {
        &self.items.rows
    }

    /// The items as the data has them.
    pub fn values(&self) -> &ArrayRef {
        self.items.rows.column(0)
    }

    pub fn ids(&self) -> &[u64] {
        &self.items.ids
    }

    /// How often the training rows have each item.
    pub fn counts(&self) -> &[u64] {
        &self.items.counts
    }

    /// For each item, whether it may be recommended. `None` if all may.
    pub fn offered(&self) -> Option<&[bool]> {
        self.offered.as_deref()
    }

    pub fn place_of(&self, id: u64) -> Option<u32> {
        self.places.get(&id).copied()
    }

    /// The places of those of `ids` that it has, rising and each once.
    pub fn places_of(&self, ids: &[u64]) -> Vec<u32> {
        let mut places: Vec<_> = ids.iter().filter_map(|&id| self.place_of(id)).collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    /// Refuses an item feature that most items would silently go without. `in_table` says whether
    /// the task's `items` have a column, and `in_rows` whether the training rows do.
    pub fn check_features(
        &self,
        model: &Model,
        in_table: impl Fn(&str) -> bool,
        in_rows: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let trained = self.counts().partition_point(|&count| count > 0);
        for (feature, sparse) in model.item_features.iter().zip(&self.features) {
            let described = (0..trained).filter(|&at| sparse.first_id(at).is_some()).count();
            let column = &feature.columns[0].name;
            let history = format!("{HISTORY_PREFIX}{column}");
            let lacks_history = !in_table(column) && !in_rows(&history);
            if described > 0 && !(lacks_history && described < trained / 2) {
                continue;
            }
            let message =
                format!("only {described} of the {trained} training items have a \"{column}\"");
            let help = if in_table(column) {
                "check that the task's `items` spell the items as the data does".into()
            } else {
                format!(
                    "name a table that has it as the task's `items`, or give the rows \"{column}\" and \"{history}\""
                )
            };
            return Err(model.error(&feature.key, message).help(help).into());
        }
        Ok(())
    }
}

/// Refuses a table that spells the items, or the column of an item feature, otherwise than `stored`.
fn check_offered(model: &Model, stored: &Items, table: &Items) -> Result<(), Error> {
    let is_numeric = |items: &Items| items.rows.column(0).data_type().is_numeric();
    let may_all_be_new = !model.item_features.is_empty() && is_numeric(stored) == is_numeric(table);
    if !may_all_be_new && !stored.overlaps(table) {
        let help = "check that it spells them as the training data did";
        return Err(Error::new("the model knows none of the items that --items names", help));
    }
    let names = || table.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    for column in model.recommending().iter().flat_map(|task| task.item_columns()) {
        if table.rows.column_by_name(column).is_none()
            && let Some(near) = near_miss(column, names())
        {
            let message = format!("--items has \"{near}\", and the model reads \"{column}\"");
            return Err(Error::new(message, "rename the column"));
        }
    }
    Ok(())
}

fn item_feature(
    model: &Model,
    feature: &xdl_spec::Sparse,
    rows: &RecordBatch,
) -> Result<Sparse, Error> {
    let rows = &Indexed::new(rows);
    let mut feature = feature.clone();
    for column in &mut feature.columns {
        let are_text = || Cells::of(rows, &column.name).is_ok_and(|own| own.look_like_text_lists());
        column.lists.are_text = Some(column.lists.are_text.unwrap_or_else(are_text));
    }
    let mut sparse =
        sparse_feature(rows, &feature, None, &Budget::new(usize::MAX)).map_err(|fault| {
            let message = format!("the items' column \"{}\": {}", fault.column, fault.message);
            Error::Data(model.error(&feature.key, message).help(fault.help).to_string())
        })?;
    sparse.values.resize(sparse.ids.len(), 1.0);
    for bounds in sparse.segments.windows(2) {
        let weights = &mut sparse.values[bounds[0] as usize..bounds[1] as usize];
        let divisor = match feature.pooling {
            Some(Pooling::Mean) => weights.iter().sum(),
            Some(Pooling::Sqrtn) => {
                weights.iter().map(|weight| weight * weight).sum::<f32>().sqrt()
            }
            _ => 1.0,
        };
        for weight in weights {
            *weight = if divisor == 0.0 { 0.0 } else { *weight / divisor };
        }
    }
    Ok(sparse)
}
