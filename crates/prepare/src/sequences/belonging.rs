//! Whose each column is, which decides what a negative holds in it.
//!
//! | The values depend on | A negative |
//! |---|---|
//! | the user, the basket or the moment | keeps them |
//! | the item | takes the donor's |
//! | both | would be given away by either, so the column is blank in all rows |
//! | neither | keeps them, unless they go together with one of the item's |

use std::cell::OnceCell;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt64Type};

use super::clock::Clock;
use super::dependence::{Contrast, Pairs, SLIGHT, STRONG, is_fixed_by, is_fixed_where_filled};
use super::events::{ITEM, TIME, USER};
use super::ranks::{Codes, Leaf, leaves};
use crate::Error;

/// With fewer sales of items that have several, to find no dependence on the item means nothing.
const FEWEST_SALES: usize = 100;
const HISTORY: &str = "the user's history";
const RANGES: usize = 8;
/// How many of the user's and the basket's columns are tried in combination with the item.
const MOST_COMBINED: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Belongs {
    Context,
    Item,
    /// To the item and to what this names.
    Both(String),
    /// A flag asks for it to be null.
    Blank,
}

pub(super) struct LogColumn {
    pub name: String,
    /// `None` until it is known. A flag settles it from the start.
    pub belongs: Option<Belongs>,
    /// The answer if it depends on nothing.
    pub otherwise: Belongs,
}

/// A way to group events, with its name for a message.
#[derive(Clone)]
struct Key {
    name: String,
    groups: Codes,
}

impl Key {
    fn new(name: &str, groups: Codes) -> Key {
        Key { name: name.to_owned(), groups }
    }
}

struct Study<'a> {
    events: &'a RecordBatch,
    item: Codes,
    user: Codes,
    basket: Codes,
    calendar: Vec<Key>,
    /// Sales of one item that are close in time.
    item_at_a_time: Codes,
    all: Pairs,
    given_item: Pairs,
}

/// The groups of equal values, and those of close ones.
fn keys(name: &str, leaves: &[Leaf]) -> Vec<Key> {
    let mut keys = Vec::new();
    for Leaf { codes, .. } in leaves.iter().filter(|leaf| leaf.codes.distinct > 1) {
        if codes.has_repeats() {
            keys.push(Key::new(name, codes.clone()));
        }
        if codes.distinct > 2 * RANGES {
            keys.push(Key::new(name, codes.ranges(RANGES)));
        }
    }
    keys
}

fn contrasts(pairs: &Pairs, leaves: &[Leaf]) -> Vec<Contrast> {
    leaves.iter().flat_map(|leaf| pairs.contrasts(&leaf.codes)).collect()
}

/// The first of `keys` that the contrasts depend on.
fn first_link<'a>(pairs: &Pairs, contrasts: &[Contrast], keys: &'a [Key]) -> Option<&'a Key> {
    keys.iter().find(|key| contrasts.iter().any(|own| pairs.depends_on(own, &key.groups, SLIGHT)))
}

impl Study<'_> {
    fn new<'a>(events: &'a RecordBatch, clock: &Clock) -> Study<'a> {
        let users = events.column(USER).as_primitive::<UInt64Type>();
        let times = events.column(TIME).as_primitive::<Decimal128Type>();
        let item = Codes::new(events.column(ITEM).as_primitive::<UInt64Type>());
        let user = Codes::new(users.iter().enumerate().map(|(row, user)| user.ok_or(row)));
        let basket = user.and(&Codes::new(times));
        // A line that is in a basket twice says nothing new, and agrees with itself in every column.
        let lines = basket.and(&item);
        let mut is_seen = vec![false; lines.distinct];
        let is_new = |&row: &u32| {
            !std::mem::replace(&mut is_seen[lines.of_row[row as usize] as usize], true)
        };
        let all = Pairs::new(events, (0..events.num_rows() as u32).filter(is_new).collect());
        let given_item = all.given(events, &item, &user);
        let item_at_a_time = given_item.peer_groups(events.num_rows());

        let mut calendar = vec![Key::new("the moment", Codes::new(times))];
        if let Some(hour) = clock.hour() {
            let cycle = |step: i128, steps: i128| {
                Codes::new(times.iter().map(|time| Some(time?.div_euclid(step).rem_euclid(steps))))
            };
            calendar.push(Key::new("the hour", cycle(hour, 24)));
            calendar.push(Key::new("the weekday", cycle(24 * hour, 7)));
        }
        Study { events, item, user, basket, calendar, item_at_a_time, all, given_item }
    }

    /// What every negative keeps, whichever columns the log has.
    fn context(&self) -> Vec<Key> {
        let users = self.events.column(USER).as_primitive::<UInt64Type>();
        let has_user = Codes::new(users.iter().map(|user| user.is_some()));
        let mut keys = vec![
            Key::new("the user", self.user.clone()),
            Key::new("the user", has_user),
            Key::new("the basket", self.basket.clone()),
        ];
        keys.extend(self.calendar.iter().cloned());
        keys
    }

    /// The answer for a column that the user, the calendar, the basket or the item fixes. Such a column may go with
    /// the other side as well, as a country does with what sells there, but that is taste and no leak.
    fn fixed(&self, leaves: &[Leaf]) -> Option<Belongs> {
        let varying = || leaves.iter().filter(|leaf| leaf.codes.distinct > 1);
        let is_fixed = |key: &Codes| varying().all(|leaf| is_fixed_by(&leaf.codes, key));
        if varying().next().is_none() {
            return Some(Belongs::Context);
        }
        if is_fixed(&self.item) {
            return Some(Belongs::Item);
        }
        if is_fixed(&self.user) || self.calendar[1..].iter().any(|key| is_fixed(&key.groups)) {
            return Some(Belongs::Context);
        }
        if !is_fixed(&self.basket) {
            return None;
        }
        // A basket's total holds the price of the item that was bought.
        let holds_item = |leaf: &Leaf| {
            let by_order = &self.all.contrasts(&leaf.codes)[0];
            leaf.is_amount && self.all.depends_on(by_order, &self.item, SLIGHT)
        };
        if varying().any(holds_item) {
            Some(Belongs::Both("the basket".into()))
        } else {
            Some(Belongs::Context)
        }
    }

    fn depends_on_item(&self, leaves: &[Leaf]) -> bool {
        if leaves.iter().any(|leaf| is_fixed_where_filled(&leaf.codes, &self.item)) {
            return true;
        }
        contrasts(&self.all, leaves).iter().any(|own| {
            self.all.depends_on(own, &self.item, SLIGHT)
                || self.all.depends_on(own, &self.item_at_a_time, STRONG)
        })
    }
}

/// A key together with the item, for columns that neither explains alone, such as a distance.
struct Combination<'a> {
    key: &'a Key,
    /// The pairs given the key, and its groups parted by item.
    prepared: OnceCell<(Pairs, Codes)>,
}

impl Combination<'_> {
    fn explains(&self, study: &Study, leaves: &[Leaf]) -> bool {
        let (pairs, groups) = self.prepared.get_or_init(|| {
            let pairs = study.all.given(study.events, &self.key.groups, &study.basket);
            (pairs, self.key.groups.and(&study.item))
        });
        contrasts(pairs, leaves).iter().any(|own| pairs.depends_on(own, groups, STRONG))
    }

    /// Whether the combination explains more of a column that the item explains in part.
    fn adds_to_item(&self, study: &Study, given_item: &[Contrast]) -> bool {
        let groups = self.key.groups.and(&study.item);
        given_item.iter().any(|own| study.given_item.depends_on(own, &groups, STRONG))
    }
}

/// A column that is still open.
struct Open<'a> {
    column: &'a mut LogColumn,
    leaves: Vec<Leaf>,
    keys: Vec<Key>,
}

/// Settles each of `free` that is linked to one of `keys`, directly or through another, as `belongs`.
/// Their keys are added.
fn spread(pairs: &Pairs, free: &mut Vec<Open>, keys: &mut Vec<Key>, belongs: &Belongs) {
    let mut tried = 0;
    while tried < keys.len() {
        let new = tried..keys.len();
        tried = keys.len();
        free.retain_mut(|open| {
            let own = contrasts(pairs, &open.leaves);
            if first_link(pairs, &own, &keys[new.clone()]).is_none() {
                return true;
            }
            open.column.belongs = Some(belongs.clone());
            keys.append(&mut open.keys);
            false
        });
    }
}

/// Fills in `belongs` for each of `columns`. `events` are those of `sample`, in a bucket's columns.
pub(super) fn settle(
    columns: &mut [LogColumn],
    sample: &RecordBatch,
    events: &RecordBatch,
    clock: &Clock,
) -> Result<(), Error> {
    let study = Study::new(events, clock);
    let mut context = study.context();
    let mut combined = vec![Key::new("the user", study.user.clone())];
    let mut undecided = Vec::new();
    for column in columns {
        let leaves = leaves(&sample[&column.name])?;
        let open = Open { keys: keys(&format!("\"{}\"", column.name), &leaves), leaves, column };
        if open.column.belongs.is_none() {
            open.column.belongs = study.fixed(&open.leaves);
        }
        match open.column.belongs {
            None => undecided.push(open),
            Some(Belongs::Context) => {
                context.extend_from_slice(&open.keys);
                // What an item costs in one week is the donor's to bring, since it is of that week.
                if !open.leaves.iter().any(|leaf| study.all.drifts(&leaf.codes)) {
                    combined.extend(open.keys);
                }
            }
            Some(_) => {}
        }
    }
    let combinations = combined.iter().take(MOST_COMBINED);
    let combinations: Vec<_> =
        combinations.map(|key| Combination { key, prepared: OnceCell::new() }).collect();

    let mut of_item = Vec::new();
    let mut free = Vec::new();
    for open in undecided {
        let leaves = &open.leaves;
        if study.depends_on_item(leaves) {
            of_item.push(open);
        } else if leaves.iter().any(|leaf| study.all.tells_repeats(&leaf.codes)) {
            open.column.belongs = Some(Belongs::Both(HISTORY.into()));
        } else if leaves.iter().any(|leaf| study.all.drifts(&leaf.codes)) {
            open.column.belongs = Some(Belongs::Context);
            context.extend_from_slice(&open.keys);
        } else if let Some(both) = combinations.iter().find(|both| both.explains(&study, leaves)) {
            open.column.belongs = Some(Belongs::Both(both.key.name.clone()));
        } else {
            free.push(open);
        }
    }
    spread(&study.all, &mut free, &mut context, &Belongs::Context);

    context.push(Key::new(HISTORY, study.all.repeats(events.num_rows())));
    let mut moving = Vec::new();
    for open in of_item {
        let own = contrasts(&study.given_item, &open.leaves);
        let link = first_link(&study.given_item, &own, &context).or_else(|| {
            combinations.iter().find(|both| both.adds_to_item(&study, &own)).map(|both| both.key)
        });
        if let Some(key) = link {
            open.column.belongs = Some(Belongs::Both(key.name.clone()));
            continue;
        }
        open.column.belongs = Some(Belongs::Item);
        // A coupon that lowers the price goes where the price goes.
        free.retain_mut(|other| {
            if first_link(&study.given_item, &own, &other.keys).is_none() {
                return true;
            }
            other.column.belongs = Some(Belongs::Item);
            moving.append(&mut other.keys);
            false
        });
    }
    spread(&study.all, &mut free, &mut moving, &Belongs::Item);

    let is_blind = study.given_item.len() < FEWEST_SALES;
    for Open { column, .. } in free {
        column.belongs = Some(if is_blind { Belongs::Item } else { column.otherwise.clone() });
    }
    Ok(())
}
