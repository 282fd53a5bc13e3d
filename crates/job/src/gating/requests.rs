//! How `xdl promote` and `xdl rollback` reach a run, whether or not a job is training it.
//!
//! Only the holder of the run's lock changes its checkpoints. So the command leaves `request.json` in
//! the folder, and whoever holds the lock carries that out and leaves `answer.json`: the command
//! itself, or a coordinator, which then begins a new generation.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{Checked, RunFolder};
use xdl_protocol::Ending;

use super::promote::Promotion;
use super::rollback::{PlannedRollback, Rollback};
use crate::error::Error;
use crate::summary::{Summary, stored_summary};

const REQUEST: &str = "request.json";
const ANSWER: &str = "answer.json";
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Promote { step: Option<u64> },
    Rollback(Rollback),
}

#[derive(Serialize, Deserialize)]
struct Letter {
    nonce: String,
    request: Request,
    /// Set before a rollback changes anything, after which it could not be planned again.
    begun: Option<PlannedRollback>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    nonce: String,
    is_done: bool,
    text: String,
}

enum Planned {
    Promote(Box<Promotion>),
    Rollback(PlannedRollback),
}

impl Letter {
    fn read(run: &RunFolder) -> Result<Option<Letter>, Error> {
        Ok(run.root.read(REQUEST)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("plain data")
    }

    fn answer(&self, run: &RunFolder, is_done: bool, text: String) -> Result<(), Error> {
        run.root.write_json(ANSWER, &Answer { nonce: self.nonce.clone(), is_done, text })?;
        Ok(run.root.remove(REQUEST)?)
    }

    /// `None` if the request is refused, which is then answered.
    fn plan(&self, run: &RunFolder, is_live: bool) -> Result<Option<Planned>, Error> {
        if let Some(begun) = &self.begun {
            return Ok(Some(Planned::Rollback(begun.clone())));
        }
        let planned = match &self.request {
            Request::Promote { step } => {
                Promotion::plan(run, *step).map(|plan| Planned::Promote(Box::new(plan)))
            }
            Request::Rollback(rollback) => rollback.plan(run, is_live).map(Planned::Rollback),
        };
        match planned {
            Err(error) if !error.is_transient() => {
                self.answer(run, false, error.to_string()).map(|()| None)
            }
            planned => planned.map(Some),
        }
    }
}

/// Whether a request waits that a coordinator must begin a new generation for. It answers any other.
pub fn has_request(run: &RunFolder) -> Result<bool, Error> {
    let Some(letter) = Letter::read(run)? else { return Ok(false) };
    Ok(letter.plan(run, true)?.is_some())
}

/// Carries out the request that waits, if one does. The caller holds the lock, and `is_live` says
/// that it is in the middle of training. Returns what was done, in words.
pub fn carry_out_request(run: &RunFolder, is_live: bool) -> Result<Option<String>, Error> {
    let Some(mut letter) = Letter::read(run)? else { return Ok(None) };
    let Some(planned) = letter.plan(run, is_live)? else { return Ok(None) };
    let ending = stored_summary(run)?.map(|summary| summary.ending());
    let text = match planned {
        Planned::Promote(promotion) => {
            let text = promotion.carry_out(run)?;
            if let Some(ending) = ending {
                write_summary(run, &ending)?;
            }
            text
        }
        Planned::Rollback(rollback) => {
            letter.begun = Some(rollback.clone());
            run.root.write(REQUEST, letter.to_bytes())?;
            let text = rollback.carry_out(run)?;
            if !is_live {
                run.sweep(run.generation()?)?;
                write_summary(run, &Ending::Interrupted)?;
            }
            text
        }
    };
    letter.answer(run, true, text.clone())?;
    Ok(Some(text))
}

fn write_summary(run: &RunFolder, ending: &Ending) -> Result<(), Error> {
    let newest = run.newest()?.map(|newest| newest.manifest);
    let mut summary = Summary::new(run, newest.as_ref(), ending, run.generation()?)?;
    summary.failed_on_data = stored_summary(run)?.is_some_and(|before| before.failed_on_data);
    summary.write(run)
}

/// Has `request` carried out, and returns what was done, in words. A job that holds the run gets
/// `patience` to do so.
pub fn submit(run: &RunFolder, request: Request, patience: Duration) -> Result<String, Error> {
    if run.generation()? == 0 {
        let help = "name the folder that was the training's --output";
        return Err(Error::Usage(format!("{} is not a run's folder\n  help: {help}", run.root)));
    }
    let letter = Letter { nonce: xdl_storage::nonce(), request, begun: None };
    let began = Instant::now();
    let mut is_sent = false;
    loop {
        is_sent = is_sent || run.root.write_new(REQUEST, letter.to_bytes())?;
        match run.lock(None) {
            Ok(_lock) => drop(carry_out_request(run, false)?),
            Err(xdl_checkpoint::Error::InUse { .. }) => std::thread::sleep(PAUSE),
            Err(error) => return Err(error.into()),
        }
        let answer = run.root.read_json::<Answer>(ANSWER)?;
        if let Some(answer) = answer.filter(|answer| answer.nonce == letter.nonce) {
            run.root.remove(ANSWER)?;
            return if answer.is_done { Ok(answer.text) } else { Err(Error::Usage(answer.text)) };
        }
        if began.elapsed() > patience {
            return Err(Error::Other(format!(
                "the job that is using {} has not answered in {} s\n  help: it carries the request out once it can; to withdraw that, remove {}",
                run.root,
                patience.as_secs(),
                run.root.path(REQUEST).display()
            )));
        }
    }
}
