//! The features' importances, as a chart of bars for each task.

use indicatif::HumanCount;
use maud::{Markup, html};
use serde_json::Value;

/// Any further bars are folded away.
const MOST_BARS: usize = 20;

struct Bar<'a> {
    name: &'a str,
    features: String,
    worsening: f64,
}

fn joined(texts: &Value) -> String {
    let texts = texts.as_array().into_iter().flatten().filter_map(Value::as_str);
    texts.collect::<Vec<_>>().join(", ")
}

/// `stored` is what `importance.json` holds. It is shown only if it is of this `step`.
pub(crate) fn section(stored: &Value, step: u64) -> Markup {
    let tasks = stored["ranked_by"].as_object().filter(|tasks| !tasks.is_empty());
    let Some(tasks) = tasks else { return html! {} };
    if stored["step"] != step {
        return html! {};
    }
    let count = |key: &str| HumanCount(stored[key].as_u64().unwrap_or_default());
    html! {
        h2 { "Feature importance" }
        p.note {
            "How much worse the metric gets when a column is shuffled, on "
            (count("rows")) " of the " (count("data_rows")) " rows of " (joined(&stored["data"])) "."
        }
        div.importance {
            @for (task, metric) in tasks { (chart(stored, task, metric.as_str().unwrap_or_default())) }
        }
    }
}

fn chart(stored: &Value, task: &str, metric: &str) -> Markup {
    let mut bars = Vec::new();
    for entry in stored["importance"].as_array().into_iter().flatten() {
        if let Some(worsening) = entry["worsening"][task][metric].as_f64() {
            let name = entry["name"].as_str().unwrap_or_default();
            bars.push(Bar { name, features: joined(&entry["features"]), worsening });
        }
    }
    bars.sort_by(|a, b| b.worsening.total_cmp(&a.worsening));
    let longest = bars.iter().map(|bar| bar.worsening).fold(f64::MIN_POSITIVE, f64::max);
    let draw = |bars: &[Bar]| {
        html! {
            div.bars {
                @for bar in bars {
                    @let percent = 100.0 * bar.worsening.max(0.0) / longest;
                    span title=(bar.features) { (bar.name) }
                    span.bar { i style=(format!("width:{percent:.1}%")) {} }
                    span { (format!("{:+.4}", bar.worsening)) }
                }
            }
        }
    };
    let (first, rest) = bars.split_at(bars.len().min(MOST_BARS));
    html! {
        figure {
            figcaption {
                (task) ": " (metric)
                @if let Some(baseline) = stored["baseline"][task][metric].as_f64() {
                    (format!(", {baseline:.4} unshuffled"))
                }
            }
            (draw(first))
            @if !rest.is_empty() { details { summary { (rest.len()) " more" } (draw(rest)) } }
        }
    }
}
