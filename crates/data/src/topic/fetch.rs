//! Fetches windows of messages on a thread of its own, since the pool's threads must not wait for a broker.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use xdl_spec::{Model, Offsets};

use super::broker::{Broker, BrokerError};
use super::message::{Message, Row};
use super::offsets::{OffsetSet, lost_messages};
use super::round::{Layout, Slot};
use crate::error::Error;

/// How long one read waits, and so how soon a window that is no longer wanted is given up.
const READ_WAIT: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A broker that gives nothing for this long is reported.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) struct Window {
    messages: Vec<Arc<Message>>,
    /// Each batch's rows, as the place of their message and their index in it.
    batches: Vec<Vec<(usize, u32)>>,
}

impl Window {
    /// The rows of one of its batches, counted from its first.
    pub fn rows(&self, batch: usize) -> Vec<Row<'_>> {
        let row =
            |&(message, index): &(usize, u32)| Row { message: &self.messages[message], index };
        self.batches[batch].iter().map(row).collect()
    }
}

type Fetched = Result<Arc<Window>, Error>;

/// Dropping it cancels the fetch.
pub(super) struct PendingWindow {
    receiver: Receiver<Fetched>,
    fetched: Option<Fetched>,
    _is_wanted: Arc<()>,
}

impl PendingWindow {
    pub fn wait(&mut self, most: Duration) -> Option<Fetched> {
        if self.fetched.is_none() {
            self.fetched = match self.receiver.recv_timeout(most) {
                Ok(fetched) => Some(fetched),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    Some(Err(Error::Broker("the thread that reads Kafka has panicked".into())))
                }
            };
        }
        self.fetched.clone()
    }
}

struct Order {
    layout: Arc<Layout>,
    window: usize,
    is_wanted: Weak<()>,
    reply: Sender<Fetched>,
}

/// Fetches windows in the order in which they are asked for. Its pending windows must be dropped first.
pub(super) struct Fetcher {
    orders: Option<Sender<Order>>,
    thread: Option<JoinHandle<()>>,
}

impl Fetcher {
    pub fn start(model: Arc<Model>, broker: Box<dyn Broker>) -> Fetcher {
        let (orders, received) = channel::<Order>();
        let mut reader = WindowReader { model, broker, last_messages: BTreeMap::new() };
        let thread = std::thread::spawn(move || {
            for order in received {
                // It may have been cancelled meanwhile.
                let _ = order.reply.send(reader.window(&order).map(Arc::new));
            }
        });
        Fetcher { orders: Some(orders), thread: Some(thread) }
    }

    pub fn fetch(&self, layout: &Arc<Layout>, window: usize) -> PendingWindow {
        let (reply, receiver) = channel();
        let is_wanted = Arc::new(());
        let order =
            Order { layout: layout.clone(), window, is_wanted: Arc::downgrade(&is_wanted), reply };
        if let Some(orders) = &self.orders {
            // If the thread has gone, waiting for the window says so.
            let _ = orders.send(order);
        }
        PendingWindow { receiver, fetched: None, _is_wanted: is_wanted }
    }
}

impl Drop for Fetcher {
    /// The client's threads must have ended before the process does.
    fn drop(&mut self) {
        self.orders = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct WindowReader {
    model: Arc<Model>,
    broker: Box<dyn Broker>,
    /// Each partition's, since a message of many rows may reach into the next window.
    last_messages: BTreeMap<i32, Arc<Message>>,
}

/// The offsets from the first of one partition's `slots` to the last.
fn span(slots: &[Slot]) -> Range<i64> {
    slots[0].offset..slots[slots.len() - 1].offset + 1
}

impl WindowReader {
    fn window(&mut self, order: &Order) -> Result<Window, Error> {
        let Order { layout, window, .. } = order;
        let slots = layout.slots(*window);
        let mut messages = Vec::new();
        let mut wanted = Vec::new();
        for of_partition in slots.chunk_by(|a, b| a.partition == b.partition) {
            wanted.push(self.plan_reads(layout, of_partition));
        }
        let first_read = |own: &Reads| Some((own.partition, own.ranges.first()?.start));
        let starts: Offsets = wanted.iter().filter_map(first_read).collect();
        // A read meets the same trouble, and waits for it to pass.
        let _ = self.broker.prefetch(&starts);
        for Reads { partition, slots, kept, ranges } in wanted {
            messages.extend(kept);
            for offsets in ranges {
                self.read(order, slots, offsets, &mut messages)?;
            }
            if let Some(last) = messages.last().filter(|last| last.partition == partition) {
                self.last_messages.insert(partition, last.clone());
            }
        }
        let places = message_places(&slots, &messages);
        let rows_of = |dealt: Vec<usize>| {
            dealt.into_iter().filter_map(|at| Some((places[at]?, slots[at].row))).collect()
        };
        Ok(Window { batches: layout.deal(*window).into_iter().map(rows_of).collect(), messages })
    }

    fn plan_reads<'a>(&self, layout: &Layout, slots: &'a [Slot]) -> Reads<'a> {
        let Slot { partition, offset, row, .. } = slots[0];
        let left_out = &layout.round.left_out;
        let is_begun = row > 0 && !left_out.contains(partition, offset);
        let kept =
            self.last_messages.get(&partition).filter(|last| is_begun && last.offset == offset);
        let mut offsets = span(slots);
        offsets.start += i64::from(kept.is_some());
        Reads {
            partition,
            slots,
            kept: kept.cloned(),
            ranges: left_out.outside(partition, offsets),
        }
    }

    /// Adds the messages at `offsets` that have rows among `slots`. It waits for a broker that is away.
    fn read(
        &mut self,
        order: &Order,
        slots: &[Slot],
        mut offsets: Range<i64>,
        messages: &mut Vec<Arc<Message>>,
    ) -> Result<(), Error> {
        let partition = slots[0].partition;
        let mut rest = slots;
        let mut keep = |offset: i64, value: &[u8]| {
            rest = &rest[rest.iter().take_while(|slot| slot.offset < offset).count()..];
            if let Some(slot) = rest.first().filter(|slot| slot.offset == offset) {
                messages.push(Arc::new(Message::new(partition, offset, slot.rows, value)));
            }
            ControlFlow::Continue(())
        };
        let mut silence = Silence::new();
        while !offsets.is_empty() {
            if order.is_wanted.strong_count() == 0 {
                return Err(Error::Broker("the fetch was cancelled".into()));
            }
            let before = offsets.start;
            match self.broker.read(partition, &mut offsets, READ_WAIT, &mut keep) {
                Ok(()) => {}
                Err(BrokerError::Removed { first }) => {
                    let mut lost = OffsetSet::default();
                    lost.insert(partition, offsets.start..first);
                    return Err(lost_messages(&self.model, &lost));
                }
                Err(error) if error.may_pass() => {
                    silence.cause = error;
                    std::thread::sleep(RETRY_PAUSE);
                }
                Err(error) => return Err(error.for_run(&self.model)),
            }
            if offsets.start > before {
                silence = Silence::new();
            }
            silence.check(&self.model, partition)?;
        }
        Ok(())
    }
}

/// What a window needs of one partition.
struct Reads<'a> {
    partition: i32,
    slots: &'a [Slot],
    /// Its first message, if the last window had that too.
    kept: Option<Arc<Message>>,
    ranges: Vec<Range<i64>>,
}

/// For each slot, the place of its message if it has one. Both are in the same order.
fn message_places(slots: &[Slot], messages: &[Arc<Message>]) -> Vec<Option<usize>> {
    let key = |at: usize| messages.get(at).map(|message| (message.partition, message.offset));
    let mut at = 0;
    let place = |slot: &Slot| {
        let wanted = (slot.partition, slot.offset);
        while key(at).is_some_and(|own| own < wanted) {
            at += 1;
        }
        (key(at) == Some(wanted)).then_some(at)
    };
    slots.iter().map(place).collect()
}

/// The time since a read last got anywhere.
struct Silence {
    since: Instant,
    cause: BrokerError,
    is_reported: bool,
}

impl Silence {
    fn new() -> Silence {
        let cause = BrokerError::Away("its broker does not answer".into());
        Silence { since: Instant::now(), cause, is_reported: false }
    }

    fn check(&mut self, model: &Model, partition: i32) -> Result<(), Error> {
        let waited = self.since.elapsed();
        if waited >= model.train.peer_timeout {
            return Err(self.cause.for_run(model));
        }
        if waited >= SILENCE && !std::mem::replace(&mut self.is_reported, true) {
            tracing::warn!("waiting for {}/{partition}: {}", model.kafka().topic, self.cause);
        }
        Ok(())
    }
}
