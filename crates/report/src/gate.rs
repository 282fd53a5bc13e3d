//! The gate's part of the report: what is held back now, and what was earlier.

use maud::{Markup, html};
use serde_json::Value;
use xdl_checkpoint::{Judgement, Portion, Verdict};

fn judgement_in(object: &Value) -> Option<Judgement> {
    serde_json::from_value(object["gate"].clone()).ok()
}

fn portions(title: &str, portions: &[Portion], more: u64) -> Markup {
    html! {
        @if !portions.is_empty() {
            details {
                summary { (title) " (" (portions.len() as u64 + more) ")" }
                ul { @for portion in portions { li { (portion) } } }
            }
        }
    }
}

fn grounds(judgement: &Judgement) -> Markup {
    html! {
        ul { @for reason in &judgement.reasons { li { (reason) } } }
        (portions("Suspects", &judgement.suspects, 0))
        (portions("Learnt since the last checkpoint that passed", &judgement.learnt, judgement.more_learnt))
    }
}

pub(crate) fn section(summary: &Value, points: &[Value]) -> Markup {
    let last = judgement_in(summary).filter(|last| last.verdict != Verdict::Passed);
    let mut earlier: Vec<_> = points.iter().filter_map(judgement_in).collect();
    // Only the first checkpoint of each hold is shown.
    earlier.dedup_by_key(|judgement| judgement.is_held());
    if last.is_some() && earlier.last().is_some_and(Judgement::is_held) {
        earlier.pop();
    }
    html! {
        @if let Some(last) = &last {
            div.warning {
                b { "The gate has held back the checkpoint of step " (last.step) ". " }
                @match last.passed_step {
                    _ if !last.is_held() => "It has been promoted since.",
                    Some(step) => { "The run stands for step " (step) "." },
                    None => "None of the run's own has passed.",
                }
                (grounds(last))
            }
        }
        @for judgement in earlier.iter().filter(|judgement| judgement.is_held()) {
            details {
                summary { "The gate held back checkpoints for a time, from step " (judgement.step) }
                div.card { (grounds(judgement)) }
            }
        }
    }
}
