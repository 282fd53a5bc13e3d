//! Finds a batch's distinct ids, with those that a next-item model takes from its catalogue.

use xdl_batch::{Batch, Deduplicator, ItemBags, Random, Unique};

use super::loaded::Catalogue;
use crate::encoding::{Encoder, Purpose};
use crate::error::Error;

impl Encoder {
    /// Fills `unique`. In training, the batch's `number` seeds its negatives.
    pub fn find_distinct_ids(
        &self,
        batch: &Batch,
        number: u64,
        deduplicator: &mut Deduplicator,
        unique: &mut Unique,
    ) -> Result<(), Error> {
        deduplicator.batch(batch, &self.features_by_table, unique);
        let model = &*self.model;
        let task = model.recommending().filter(|task| task.predicts_next_item());
        let Some(item) = task.and_then(|task| task.item_feature()) else { return Ok(()) };
        unique.items.table = model.sparse[item].table;
        if self.purpose == Purpose::Train {
            let random = Random::new(model.seed, "negatives").fork(number);
            self.add_negatives(self.catalogue()?, random, deduplicator, unique);
        }
        if !model.item_features.is_empty() {
            self.add_item_features(self.catalogue()?, deduplicator, unique);
        }
        Ok(())
    }

    fn add_negatives(
        &self,
        catalogue: &Catalogue,
        random: Random,
        deduplicator: &mut Deduplicator,
        unique: &mut Unique,
    ) {
        let table = unique.items.table;
        let negatives = catalogue.sampler.negatives(random);
        let ids: Vec<_> = negatives.iter().map(|own| catalogue.ids()[own.place]).collect();
        let slots = deduplicator.extend(unique, table, &self.features_by_table[table], &ids);
        unique.items.negatives = slots;
        unique.items.corrections = negatives.iter().map(|own| own.correction).collect();
    }

    fn add_item_features(
        &self,
        catalogue: &Catalogue,
        deduplicator: &mut Deduplicator,
        unique: &mut Unique,
    ) {
        let items = unique.tables[unique.items.table].ids.iter();
        let places: Vec<_> = items.map(|&id| catalogue.place_of(id)).collect();
        for (feature, sparse) in self.model.item_features.iter().zip(&catalogue.features) {
            let table = feature.table;
            let mut bags = ItemBags { table, bounds: vec![0], ..ItemBags::default() };
            let mut ids = Vec::new();
            for place in &places {
                let span = place.map_or(0..0, |at| sparse.span(at as usize..at as usize + 1));
                ids.extend_from_slice(&sparse.ids[span.clone()]);
                bags.weights.extend_from_slice(&sparse.values[span]);
                bags.bounds.push(ids.len() as u32);
            }
            bags.slots = deduplicator.extend(unique, table, &self.features_by_table[table], &ids);
            unique.items.features.push(bags);
        }
    }
}
