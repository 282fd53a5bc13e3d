//! A worker's batches, by their numbers.

use std::sync::Arc;

use xdl_checkpoint::RunFolder;
use xdl_coordinator::STREAM_BATCHES;
use xdl_data::{Encoder, Feed, Order, Place, Plan, Prepared, Stream};
use xdl_kernels::Pool;

use crate::follow::{ROUND_BATCHES, Round};
use crate::{Error, Job};

/// Each holds up to two windows of rows.
const MOST_FEEDS: usize = 4;

pub(crate) struct Reader<'a> {
    job: &'a Job,
    run: &'a RunFolder,
    pool: &'a Arc<Pool>,
    source: Option<Source>,
    /// The most recently used first, each with the number of batches since. Batches that are taken
    /// over from a lost worker lie far from this one's own, and get a feed to themselves.
    feeds: Vec<(Feed, usize)>,
    /// Where a command gives the rows: its number of ranks, and the streams that this worker reads.
    ranks: u64,
    streams: Vec<Stream>,
}

struct Source {
    /// In a run that follows its data, with the generation that has planned it.
    round: Option<[u64; 2]>,
    plan: Arc<Plan>,
    order: Order,
    encoder: Arc<Encoder>,
}

impl<'a> Reader<'a> {
    pub fn new(
        job: &'a Job,
        run: &'a RunFolder,
        pool: &'a Arc<Pool>,
        workers: usize,
    ) -> Reader<'a> {
        Reader {
            job,
            run,
            pool,
            source: None,
            feeds: Vec::new(),
            ranks: workers as u64,
            streams: Vec::new(),
        }
    }

    /// `None` if the batch lies past its stream's end.
    pub fn read(
        &mut self,
        generation: u64,
        number: u64,
        upcoming: &[u64],
    ) -> Result<Option<Prepared>, Error> {
        if self.job.model().data.command.is_some() {
            return self.read_stream(number);
        }
        let round = self.job.model().data.follow.then_some([generation, number / ROUND_BATCHES]);
        if self.source.as_ref().is_none_or(|source| source.round != round) {
            self.feeds.clear();
            let (plan, order) = match round {
                None => (self.job.train.clone(), self.job.order()),
                Some([generation, number]) => {
                    let round = Round::read(self.run, generation, number)?;
                    let Round { plan, order } = round.ok_or(xdl_model_server::Error::Late)?;
                    (plan.into(), order)
                }
            };
            self.source = Some(Source {
                round,
                encoder: self.job.network.training_encoder(self.pool, &plan)?,
                plan,
                order,
            });
        }
        let Source { plan, encoder, order, .. } = self.source.as_ref().expect("set above");
        let within = |number: &u64| if round.is_some() { number % ROUND_BATCHES } else { *number };
        let (number, upcoming) = (within(&number), Vec::from_iter(upcoming.iter().map(within)));
        let feed = match self.feeds.iter().position(|(feed, _)| feed.is_near(number)) {
            Some(at) => self.feeds.remove(at).0,
            None => self.job.feed(self.pool, plan.clone(), encoder.clone(), *order),
        };
        self.feeds.retain_mut(|(_, idle)| {
            *idle += 1;
            *idle < MOST_FEEDS
        });
        self.feeds.insert(0, (feed, 0));
        Ok(Some(self.feeds[0].0.get(number, &upcoming)?))
    }

    fn read_stream(&mut self, number: u64) -> Result<Option<Prepared>, Error> {
        let (stream, size) = (number / STREAM_BATCHES, self.job.model().data.batch_size as u64);
        let (rank, epoch, skip_rows) =
            (stream % self.ranks, stream / self.ranks, number % STREAM_BATCHES * size);
        let place = Place { rank, workers: self.ranks, epoch, skip_rows };
        self.streams.retain(|Stream { place: own, .. }| {
            *own == place || (own.epoch == epoch && own.rank != rank)
        });
        let mut stream = match self.streams.iter().position(|stream| stream.place == place) {
            Some(at) => self.streams.swap_remove(at),
            None => Stream::start(
                self.job.network.training_encoder(self.pool, &self.job.train)?,
                place,
            )?,
        };
        let next = stream.batch()?;
        self.streams.extend(next.as_ref().is_some_and(|next| !next.ends_stream).then_some(stream));
        Ok(next)
    }

    pub fn recycle(&mut self, prepared: Prepared) {
        if let Some((feed, _)) = self.feeds.first_mut() {
            feed.recycle(prepared);
        }
    }
}
