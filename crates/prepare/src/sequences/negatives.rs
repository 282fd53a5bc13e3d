//! Items that a user did not choose.
//!
//! Events that are close in time exchange their items. Every event gives its item away exactly once
//! for each negative that it gets, so negatives have the events' own popularity, season and prices,
//! although none has its row's item. If users pick at random, a negative is then distributed as an
//! event is. Nothing crosses a split, and nothing is ruled out for what a user does later.

use std::ops::Range;

use ahash::AHashMap;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt8Type, UInt64Type};
use arrow_array::{Array, RecordBatch};
use xdl_batch::Random;

use super::events::{ITEM, PART, TIME, USER};

/// The search for a partner has this many rounds, each four times as wide as the last.
const ROUNDS: u32 = 7;
/// The rounds for an item that crowds out the others, and would have to leave its time for a partner.
const CROWDED_ROUNDS: u32 = 3;
const TRIES: usize = 16;
/// About as many as stay in the cache.
const SHUFFLED_PLACES: usize = 1 << 14;
/// A null is an item like any other. Were it never drawn, it would mark an event.
const NO_ITEM: u64 = 0x9e37_79b9_7f4a_7c15;
const NO_DONOR: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub row: u32,
    /// Its place by time, and then by row, from 1. All that is stored has had turn 0.
    turn: u32,
    /// An event with no user has one of its own.
    pub user: u64,
    pub item: u64,
}

/// Events by part and then by time, with those of one moment in random order. A place is an index into them.
pub(super) struct Timeline {
    pub events: Vec<Event>,
    /// The places of the training, validation and test events.
    parts: Vec<Range<usize>>,
    /// The turn at which a user first had an item.
    first_turns: AHashMap<(u64, u64), u32>,
    /// Users come back to an item far less often than chance would have them, as with ratings.
    pub avoids_repeats: bool,
}

impl Timeline {
    /// The timeline of the given `rows` of `events`, which has a bucket's columns. `stored` has
    /// each user with each item that it had before them.
    pub fn new(
        events: &RecordBatch,
        mut rows: Vec<u32>,
        stored: &[(u64, u64)],
        random: &mut Random,
    ) -> Timeline {
        let users = events.column(USER).as_primitive::<UInt64Type>();
        let items = events.column(ITEM).as_primitive::<UInt64Type>();
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let parts = events.column(PART).as_primitive::<UInt8Type>();
        let time = |row: u32| times.is_valid(row as usize).then(|| times.value(row as usize));
        rows.sort_unstable_by_key(|&row| (time(row), row));

        let mut events = Vec::with_capacity(rows.len());
        let mut first_turns: AHashMap<_, _> = stored.iter().map(|&pair| (pair, 0)).collect();
        for (turn, row) in (1..).zip(rows) {
            let at = row as usize;
            let user = if users.is_valid(at) { users.value(at) } else { random.bits() };
            let item = if items.is_valid(at) { items.value(at) } else { NO_ITEM };
            if users.is_valid(at) && items.is_valid(at) && times.is_valid(at) {
                first_turns.entry((user, item)).or_insert(turn);
            }
            events.push(Event { row, turn, user, item });
        }
        for moment in events.chunk_by_mut(|a, b| time(a.row) == time(b.row)) {
            random.shuffle(moment);
        }

        let part = |event: &Event| parts.value(event.row as usize);
        // Only `--leave-last-out` has parts that overlap in time.
        if !events.is_sorted_by_key(part) {
            events.sort_by_key(part);
        }
        let mut parts = Vec::new();
        let mut start = 0;
        for own in events.chunk_by(|a, b| part(a) == part(b)) {
            parts.push(start..start + own.len());
            start += own.len();
        }
        let mut timeline = Timeline { events, parts, first_turns, avoids_repeats: false };
        timeline.avoids_repeats = timeline.has_few_repeats(random);
        timeline
    }

    /// Whether the user at `place` had the item of `donor` before.
    pub fn has_had(&self, place: usize, donor: usize) -> bool {
        let event = &self.events[place];
        let first = self.first_turns.get(&(event.user, self.events[donor].item));
        first.is_some_and(|&first| first < event.turn)
    }

    /// Whether repeats are at most half as many as they would be with other users' items.
    fn has_few_repeats(&self, random: &mut Random) -> bool {
        let mut repeats = 0;
        let mut compared = 0;
        let mut by_chance = 0;
        for part in &self.parts {
            for place in part.clone() {
                repeats += u64::from(self.has_had(place, place));
                let other = near(place, 4096, part, random);
                if self.events[other].user != self.events[place].user {
                    compared += 1;
                    by_chance += u64::from(self.has_had(place, other));
                }
            }
        }
        let expected = by_chance * self.events.len() as u64 / compared.max(1);
        2 * repeats <= expected
    }

    /// A user's own event is no donor, since it may be in the history. Where users avoid repeats, a
    /// negative is a repeat only if its event is one.
    fn suits(&self, place: usize, donor: usize) -> bool {
        let own = &self.events[place];
        let other = &self.events[donor];
        own.user != other.user
            && own.item != other.item
            && (!self.avoids_repeats || self.has_had(place, donor) == self.has_had(place, place))
    }

    /// Whether about half of the events around `place`, or more, have its item.
    fn is_crowded(&self, place: usize, part: &Range<usize>) -> bool {
        let around = &self.events[within(place, 32, part)];
        let same = around.iter().filter(|event| event.item == self.events[place].item).count();
        same > 1 && 5 * same > 2 * around.len()
    }

    /// A donor's place for each place, for one of `count` negatives. It is the place itself for those
    /// events of a crowding item that found no partner, since any other would make that item a sign of
    /// an event.
    pub fn exchange(&self, count: usize, random: &mut Random) -> Vec<u32> {
        let mut donors: Vec<_> = (0..self.events.len() as u32).collect();
        let radius = |round: u32| (8 * (count + 1)) << (2 * round);
        for part in &self.parts {
            let mut waiting: Vec<_> = (part.start as u32..part.end as u32).collect();
            // In order of time, more items would move one way than the other.
            for block in waiting.chunks_mut(SHUFFLED_PLACES) {
                random.shuffle(block);
            }
            for round in 0..ROUNDS {
                if round == CROWDED_ROUNDS {
                    waiting.retain(|&place| !self.is_crowded(place as usize, part));
                }
                for &place in &waiting {
                    self.find_partner(place as usize, radius(round), part, &mut donors, random);
                }
                waiting.retain(|&place| donors[place as usize] == place);
            }
            for place in waiting {
                let mut tried = (0..ROUNDS).flat_map(|round| [radius(round); TRIES]);
                let donor = self.borrow(place as usize, &mut tried, part, random);
                donors[place as usize] = donor.map_or(NO_DONOR, |donor| donor as u32);
            }
        }
        donors
    }

    /// If `place` still has its own item, swaps that for what a neighbour holds.
    fn find_partner(
        &self,
        place: usize,
        radius: usize,
        part: &Range<usize>,
        donors: &mut [u32],
        random: &mut Random,
    ) {
        if donors[place] as usize != place {
            return;
        }
        for _ in 0..TRIES {
            let partner = near(place, radius, part, random);
            if self.suits(place, donors[partner] as usize) && self.suits(partner, place) {
                donors.swap(place, partner);
                return;
            }
        }
    }

    /// A donor that gets nothing in return, as when one user has most of the events. Failing another
    /// user's event, a later one of the same user will do.
    fn borrow(
        &self,
        place: usize,
        radii: &mut impl Iterator<Item = usize>,
        part: &Range<usize>,
        random: &mut Random,
    ) -> Option<usize> {
        let own = &self.events[place];
        let mut second_best = None;
        for radius in radii {
            let donor = near(place, radius, part, random);
            let other = &self.events[donor];
            if other.item == own.item || (self.avoids_repeats && self.has_had(place, donor)) {
                continue;
            }
            if other.user != own.user {
                return Some(donor);
            }
            if other.turn > own.turn {
                second_best = second_best.or(Some(donor));
            }
        }
        second_best
    }

    /// For each place, that of the donor of a single negative, or itself if there is none.
    pub fn neighbours(&self, random: &mut Random) -> Vec<usize> {
        let donors = self.exchange(1, random).into_iter().enumerate();
        donors.map(|(own, donor)| if donor == NO_DONOR { own } else { donor as usize }).collect()
    }
}

fn within(place: usize, radius: usize, part: &Range<usize>) -> Range<usize> {
    place.saturating_sub(radius).max(part.start)..(place + radius + 1).min(part.end)
}

fn near(place: usize, radius: usize, part: &Range<usize>, random: &mut Random) -> usize {
    let around = within(place, radius, part);
    around.start + (random.bits() % around.len() as u64) as usize
}

/// The negatives of a bucket's events.
pub(super) struct Negatives {
    count: usize,
    /// `[rows, count]`: the rows whose items they take.
    donors: Vec<u32>,
    pub avoids_repeats: bool,
    /// How many have their own event's item.
    pub unchanged: u64,
}

impl Negatives {
    /// About the bytes that drawing takes for each event.
    pub fn event_bytes(count: usize) -> usize {
        if count == 0 { 0 } else { 80 + 4 * count }
    }

    /// `stored` has each user with each item that it had before `events`.
    pub fn draw(
        events: &RecordBatch,
        stored: &[(u64, u64)],
        count: usize,
        mut random: Random,
    ) -> Negatives {
        let rows = events.num_rows();
        let timeline = Timeline::new(events, (0..rows as u32).collect(), stored, &mut random);
        let mut donors = vec![NO_DONOR; rows * count];
        let mut unchanged = 0;
        for negative in 0..count {
            for (event, donor) in timeline.events.iter().zip(timeline.exchange(count, &mut random))
            {
                if donor != NO_DONOR {
                    let donor = timeline.events[donor as usize].row;
                    donors[event.row as usize * count + negative] = donor;
                    unchanged += u64::from(donor == event.row);
                }
            }
        }
        Negatives { count, donors, avoids_repeats: timeline.avoids_repeats, unchanged }
    }

    /// The most that an event has.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The events whose items are the negatives of `row`.
    pub fn of(&self, row: usize) -> Vec<u32> {
        let own = &self.donors[row * self.count..][..self.count];
        own.iter().copied().filter(|&donor| donor != NO_DONOR).collect()
    }
}
