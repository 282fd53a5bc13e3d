//! SIGINT and SIGTERM.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use crate::error::Error;
use signal_hook::consts::{SIGINT, SIGTERM};

/// Ends the process from any thread, and its reader commands with it.
pub fn exit_now(code: i32) -> ! {
    xdl_data::kill_readers();
    std::process::exit(code)
}

#[derive(Default)]
pub struct Signals {
    caught: AtomicI32,
    handler: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Signals {
    /// Until there is a handler, and at a second Ctrl-C, a signal ends the process at once.
    pub fn catch() -> Result<Arc<Signals>, Error> {
        let failed = |error| Error::Failed(format!("cannot catch signals: {error}"));
        let mut incoming =
            signal_hook::iterator::Signals::new([SIGINT, SIGTERM]).map_err(failed)?;
        let signals = Arc::new(Signals::default());
        let shared = signals.clone();
        let listen = move || {
            for signal in &mut incoming {
                let is_repeat = shared.caught.swap(signal, Ordering::SeqCst) != 0;
                match shared.handler.get() {
                    Some(handler) if !is_repeat => handler(),
                    Some(_) if signal == SIGTERM => {}
                    _ => exit_now(128 + signal),
                }
            }
        };
        std::thread::Builder::new().name("xdl-signals".into()).spawn(listen).map_err(failed)?;
        Ok(signals)
    }

    pub fn on_first(&self, handler: impl Fn() + Send + Sync + 'static) {
        self.handler.get_or_init(|| Box::new(handler));
    }

    /// 128 plus the signal, if one came.
    pub fn exit_code(&self) -> Option<u8> {
        Some(self.caught.load(Ordering::SeqCst))
            .filter(|&signal| signal != 0)
            .map(|signal| 128 + signal as u8)
    }
}
