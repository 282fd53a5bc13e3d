//! Which seeds are run, and what each does to the processes.

use std::ops::Range;

use super::worker_thread::Process;
use super::world::World;

/// The chances of trouble for a message, from which a seed draws one.
pub const TROUBLE_RATES: [f64; 3] = [0.0, 0.01, 0.04];

/// The seeds that `XDL_SEEDS` names, or else the usual ones.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("XDL_SEEDS") else { return usual };
    match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => usual,
    }
}

/// Kills and freezes some of the processes, and asks for barriers outside the schedule.
pub fn plan_trouble(world: &mut World, rng: &mut fastrand::Rng) {
    let servers = world.setup.servers;
    let workers = world.setup.workers;
    let span_millis = 2_000 + (world.trouble * 1e6) as u64;

    // A third loss of a server with no checkpoint between would rightly fail the run.
    for _ in 0..rng.usize(0..=2) {
        let at = world.millis(500..span_millis);
        let pause = world.millis(1..5_000);
        world.plan_kill(Process::Server(rng.usize(0..servers)), at, Some(pause));
    }

    let worker_kills = if world.is_patient { 0 } else { rng.usize(0..4) };
    for _ in 0..worker_kills {
        let worker = rng.usize(0..workers);
        let at = world.millis(500..span_millis);
        let pause = world.millis(1..6_000);
        let comes_back = worker == workers - 1 || rng.bool();
        world.plan_kill(Process::Worker(worker), at, comes_back.then_some(pause));
    }

    for _ in 0..rng.usize(0..4) {
        let process = if rng.bool() {
            Process::Server(rng.usize(0..servers))
        } else {
            Process::Worker(rng.usize(0..workers))
        };
        let at = world.millis(0..span_millis);
        let length = world.millis(1..8_000);
        world.plan_freeze(process, at, length);
    }

    for _ in 0..rng.usize(0..4) {
        let at = world.millis(500..span_millis);
        world.plan_save_request(at);
    }
}
