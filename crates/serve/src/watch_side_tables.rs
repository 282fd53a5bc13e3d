//! `--watch`: loads the side tables at their lookups' `path`, whenever those are other ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use xdl_data::{Encoder, Error, Joins, Purpose, TableSource};
use xdl_inference::{Network, Predictor, stored_sources};
use xdl_spec::Lookup;

use crate::loader::Loader;

/// A table that failed to load is tried again after this many times as long as that took.
const RETRY_FACTOR: u32 = 10;

/// By lookup, a hash of what is at its `path`. One with no files there is left out.
type Listings = BTreeMap<String, u64>;

/// A table that is served from the files at its lookup's `path`.
#[derive(Clone)]
pub(crate) struct Followed {
    lookup: Lookup,
    listing: u64,
    source: TableSource,
}

pub(crate) struct LoadedTables {
    pub encoder: Arc<Encoder>,
    pub followed: Vec<Followed>,
}

struct FailedLoad {
    listings: Listings,
    problem: String,
    retry_at: Instant,
}

#[derive(Default)]
pub(crate) struct SideTableWatcher {
    followed: Vec<Followed>,
    /// What the last look found. Files are loaded once they have stood still from one look to the next.
    seen: Listings,
    failed: Option<FailedLoad>,
}

fn used_lookups(predictor: &Predictor) -> impl Iterator<Item = &Lookup> {
    let lookups = predictor.network.model.lookups.iter();
    lookups.filter(|lookup| predictor.checkpoint.manifest.lookups.contains_key(&lookup.name))
}

fn listings(predictor: &Predictor) -> Result<Listings, Error> {
    let mut listings = Listings::new();
    for lookup in used_lookups(predictor) {
        match TableSource::listing_hash(lookup) {
            Err(Error::NoFiles(_)) => {}
            listing => {
                listings.insert(lookup.name.clone(), listing?);
            }
        }
    }
    Ok(listings)
}

/// An encoder with the `followed` tables, and otherwise the checkpoint's. What `earlier` has loaded is shared.
fn load(
    predictor: &Predictor,
    followed: Vec<Followed>,
    earlier: &Joins,
) -> Result<LoadedTables, Error> {
    let mut sources = stored_sources(&predictor.checkpoint);
    for Followed { lookup, source, .. } in &followed {
        if let Some(stored) = sources.get_mut(&lookup.name) {
            *stored = source.clone().in_place_of(stored, lookup);
        }
    }
    let joins = Arc::new(predictor.network.joins.with_tables(&sources, earlier));
    let network = Network { joins, ..predictor.network.clone() };
    let encoder = network.encoder(Purpose::Score);
    encoder.load_side_tables()?;
    // Recommending also reads what users have seen.
    network.encoder(Purpose::Recommend).load_side_tables()?;
    Ok(LoadedTables { encoder, followed })
}

impl SideTableWatcher {
    /// The tables to follow, given what is at the paths now. One whose files have gone stays as it is.
    fn to_follow(
        &self,
        predictor: &Predictor,
        listings: &Listings,
    ) -> Result<Vec<Followed>, Error> {
        let mut followed = Vec::new();
        for lookup in used_lookups(predictor) {
            let known = self.followed.iter().find(|own| own.lookup == *lookup);
            match listings.get(&lookup.name) {
                Some(&listing) if known.is_none_or(|known| known.listing != listing) => {
                    let source = TableSource::listed(lookup)?;
                    followed.push(Followed { lookup: lookup.clone(), listing, source });
                }
                _ => followed.extend(known.cloned()),
            }
        }
        Ok(followed)
    }

    fn load_listed(
        &self,
        predictor: &Predictor,
        listings: &Listings,
        earlier: &Joins,
    ) -> Result<LoadedTables, Error> {
        load(predictor, self.to_follow(predictor, listings)?, earlier)
    }

    pub fn note_served(&mut self, followed: Vec<Followed>) {
        for own in &followed {
            if !self.followed.iter().any(|known| known.source.digest == own.source.digest) {
                tracing::info!("{}: loaded {}", own.lookup.entry(), own.lookup.files.join(", "));
            }
        }
        self.followed = followed;
    }

    /// The tables for a checkpoint that is about to be served. If the newest do not load, they are
    /// those that are being served, or else the checkpoint's own. A later look says why.
    pub fn load_for(
        &mut self,
        predictor: &Predictor,
        serving: Option<&Joins>,
    ) -> Result<LoadedTables, Error> {
        let no_joins = Joins::default();
        let earlier = serving.unwrap_or(&no_joins);
        self.failed = None;
        if let Ok(mut listings) = listings(predictor) {
            // With its files gone, a table gives way to the new checkpoint's copy.
            self.followed.retain(|own| listings.contains_key(&own.lookup.name));
            if serving.is_some() {
                listings.retain(|name, listing| self.seen.get(name) == Some(listing));
            }
            if let Ok(loaded) = self.load_listed(predictor, &listings, earlier) {
                return Ok(loaded);
            }
        }
        self.load_listed(predictor, &Listings::new(), earlier)
            .or_else(|_| load(predictor, Vec::new(), earlier))
    }

    /// Serves the newest tables, unless they are being served. Returns what stands in the way.
    pub fn look(&mut self, loader: &Loader) -> Option<String> {
        let current = loader.model.get().ok()?;
        let predictor = current.predictor.clone();
        let earlier = current.encoder.joins.clone();
        // The version is freed only once nothing holds it.
        drop(current);

        let listings = match listings(&predictor) {
            Ok(listings) => listings,
            Err(error) => return Some(error.to_string()),
        };
        let is_still = std::mem::replace(&mut self.seen, listings.clone()) == listings;
        let is_served = |(name, &listing): (&String, &u64)| {
            self.followed.iter().any(|own| own.lookup.name == *name && own.listing == listing)
        };
        if !is_still || listings.iter().all(is_served) {
            return None;
        }
        let began = Instant::now();
        if let Some(failed) = &self.failed
            && failed.listings == listings
            && began < failed.retry_at
        {
            return Some(failed.problem.clone());
        }
        let loaded = self.load_listed(&predictor, &listings, &earlier);
        drop(earlier);
        let problem = match loaded {
            Ok(LoadedTables { encoder, followed }) => {
                let Err(error) = loader.replace_side_tables(predictor, encoder) else {
                    self.note_served(followed);
                    return None;
                };
                error.to_string()
            }
            Err(error) => format!("a side table does not load: {error}"),
        };
        let retry_at = Instant::now() + began.elapsed() * RETRY_FACTOR;
        self.failed = Some(FailedLoad { listings, problem: problem.clone(), retry_at });
        Some(problem)
    }
}
