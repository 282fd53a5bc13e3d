//! Log lines on stderr, which keep clear of the progress bar.

use std::fmt;
use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// Draws nothing unless stderr is a terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Tells a cluster's processes apart.
static PREFIX: OnceLock<String> = OnceLock::new();

pub fn set_prefix(prefix: String) {
    PREFIX.get_or_init(|| prefix);
}

pub fn start() {
    let lines = tracing_subscriber::fmt().event_format(Plain).with_writer(|| AboveBars).finish();
    lines.with(Targets::new().with_target("xdl", Level::INFO)).init();
    quieten_decoders();
}

/// Gives `sink` each message, with whether it is a warning, and prints none.
pub fn start_with_sink(sink: fn(String, bool)) {
    let messages = tracing_subscriber::registry().with(ToSink(sink));
    // Inside one of the programs, their own logging has started already.
    if messages.with(Targets::new().with_target("xdl", Level::INFO)).try_init().is_ok() {
        quieten_decoders();
    }
}

/// A decoder's panic comes back as an error about its file.
fn quieten_decoders() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !xdl_data::is_decoding() {
            report(panic);
        }
    }));
}

struct ToSink(fn(String, bool));

impl<S: Subscriber> Layer<S> for ToSink {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        if DefaultFields::new().format_fields(Writer::new(&mut message), event).is_ok() {
            (self.0)(message, *event.metadata().level() <= Level::WARN);
        }
    }
}

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, F> for Plain
{
    fn format_event(
        &self,
        context: &FmtContext<S, F>,
        mut line: Writer,
        event: &Event,
    ) -> fmt::Result {
        line.write_str(PREFIX.get().map_or("", String::as_str))?;
        match *event.metadata().level() {
            Level::ERROR => line.write_str("error: ")?,
            Level::WARN => line.write_str("warning: ")?,
            _ => {}
        }
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed stderr must not stop a run.
        let _ = BARS.suspend(|| io::stderr().write_all(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
