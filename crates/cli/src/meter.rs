//! Progress of any command but training: a bar on a terminal, and a line now and then elsewhere.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{FormattedDuration, ProgressBar, ProgressStyle};
use xdl_data::ProgressCallback;

use crate::logging::BARS;

const TICK: Duration = Duration::from_millis(250);
const TICKS_BETWEEN_LINES: u32 = 20;

/// Work that ends within a tick shows nothing. Work that tells no progress shows its time.
pub fn watch<T>(what: &str, work: impl FnOnce(ProgressCallback) -> T) -> T {
    let counter = &ProgressBar::hidden();
    let (running, has_ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut ticks = 0;
            let mut bar = None;
            while has_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                ticks += 1;
                let share = counter.length().map(|all| 100 * counter.position() / all.max(1));
                let line = match share {
                    Some(percent) => {
                        format!("{what}: {percent}%, {} left", FormattedDuration(counter.eta()))
                    }
                    None => format!("{what}: {} so far", FormattedDuration(counter.elapsed())),
                };
                if !BARS.is_hidden() {
                    let bar = bar.get_or_insert_with(|| BARS.add(ProgressBar::new(100)));
                    let template = if share.is_some() { "{wide_bar} {msg}" } else { "{msg}" };
                    bar.set_style(
                        ProgressStyle::with_template(template).expect("a fixed template"),
                    );
                    bar.set_position(share.unwrap_or(0));
                    bar.set_message(line);
                } else if ticks % TICKS_BETWEEN_LINES == 0 {
                    tracing::info!("{line}");
                }
            }
            if let Some(bar) = bar {
                bar.finish_and_clear();
            }
        });
        let _running = running;
        work(&|done, all| {
            counter.set_length(all);
            counter.set_position(done);
        })
    })
}
