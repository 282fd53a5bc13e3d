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
struct Followed {
    lookup: Lookup,
    listing: u64,
    source: TableSource,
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
    followed: &[Followed],
    earlier: &Joins,
) -> Result<Arc<Encoder>, Error> {
    let mut sources = stored_sources(&predictor.checkpoint);
    for Followed { lookup, source, .. } in followed {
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
    Ok(encoder)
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

    /// Loads the tables that `listings` show, and follows them if that succeeds.
    fn take_up(
        &mut self,
        predictor: &Predictor,
        listings: &Listings,
        earlier: &Joins,
    ) -> Result<Arc<Encoder>, Error> {
        let followed = self.to_follow(predictor, listings)?;
        let encoder = load(predictor, &followed, earlier)?;
        for own in &followed {
            if !self.followed.iter().any(|known| known.source.digest == own.source.digest) {
                tracing::info!("{}: loaded {}", own.lookup.entry(), own.lookup.files.join(", "));
            }
        }
        self.followed = followed;
        Ok(encoder)
    }

    /// The encoder for a checkpoint that is about to be served. If the newest tables do not load, it
    /// has those that are being served, or else the checkpoint's own. A later look says why.
    pub fn encoder_for(
        &mut self,
        predictor: &Predictor,
        serving: Option<&Joins>,
    ) -> Result<Arc<Encoder>, Error> {
        let no_joins = Joins::default();
        let earlier = serving.unwrap_or(&no_joins);
        self.failed = None;
        if let Ok(mut listings) = listings(predictor) {
            // With its files gone, a table gives way to the new checkpoint's copy.
            self.followed.retain(|own| listings.contains_key(&own.lookup.name));
            if serving.is_some() {
                listings.retain(|name, listing| self.seen.get(name) == Some(listing));
            }
            if let Ok(encoder) = self.take_up(predictor, &listings, earlier) {
                return Ok(encoder);
            }
        }
        if let Ok(encoder) = self.take_up(predictor, &Listings::new(), earlier) {
            return Ok(encoder);
        }
        let encoder = load(predictor, &[], earlier)?;
        self.followed.clear();
        Ok(encoder)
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
        match self.take_up(&predictor, &listings, &earlier) {
            Ok(encoder) => {
                drop(earlier);
                loader.replace_side_tables(predictor, encoder).err().map(|error| error.to_string())
            }
            Err(error) => {
                let problem = format!("a side table does not load: {error}");
                let retry_at = Instant::now() + began.elapsed() * RETRY_FACTOR;
                self.failed = Some(FailedLoad { listings, problem: problem.clone(), retry_at });
                Some(problem)
            }
        }
    }
}
