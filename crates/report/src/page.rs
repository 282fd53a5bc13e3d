//! `report.html`. It has no script and loads nothing, and `maud` escapes every name.

use std::cmp::Reverse;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;
use xdl_checkpoint::Manifest;

use crate::chart::{Chart, MOST_LINES};
use crate::series::series;
use crate::{gate, graph, importance};

const STAGES: [(&str, &str); 5] = [
    ("compute", "the network, forward and backward"),
    ("pull", "reading rows, and in synchronous mode the optimisers"),
    ("push", "handing gradients over, and in the other modes the optimisers"),
    ("read", "waiting for the next batch"),
    ("wait", "waiting for the other workers, or for new files"),
];

/// `reported` is the checkpoint that the run stands for, and `points` are those of `metrics.jsonl`.
/// `importance` is what `importance.json` holds, or null.
pub fn page(summary: &Value, reported: &Manifest, points: &[Value], importance: &Value) -> String {
    let model: toml::Table = reported.model.parse().unwrap_or_default();
    let name = model.get("name").and_then(toml::Value::as_str).unwrap_or_default();
    let status = if summary["stopped_early"] == true {
        "stopped early"
    } else {
        summary["status"].as_str().unwrap_or_default()
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (name) " \u{b7} xdl" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (name) " " span.status { (status) } }
                @if let Some(error) = summary["error"].as_str() { pre.warning { (error) } }
                (gate::section(summary, points))
                (headline(summary, reported))
                @for (feature, warning) in reported.features.iter().filter_map(|(name, stats)| Some((name, stats.warning()?))) {
                    p.warning { b { (feature) } " " (warning) }
                }
                (section("Learning", learning(reported, points)))
                (importance::section(importance, reported.step))
                (section("Tables and speed", html! { (growth(reported, points)) (optimiser(points)) (stages(points)) }))
                h2 { "Model" }
                div.card { (graph::draw(&model)) }
                h2 { "Features" }
                div.card { (features(reported)) }
                h2 { "Tables" }
                div.card { (tables(reported)) }
                details { summary { "The model file, with every default" } pre.card { (reported.model) } }
            }
        }
    };
    page.into_string()
}

fn section(title: &str, charts: Markup) -> Markup {
    html! { h2 { (title) } div.charts { (charts) } }
}

fn headline(summary: &Value, reported: &Manifest) -> Markup {
    let count =
        |key: &str| HumanCount(summary[key].as_f64().unwrap_or_default() as u64).to_string();
    let figure =
        |value: Option<f64>| value.map_or("undefined".into(), |value| format!("{value:.4}"));
    let mut tested = Vec::new();
    for (task, metrics) in summary["test"].as_object().into_iter().flatten() {
        for (name, value) in metrics.as_object().into_iter().flatten() {
            tested.push((format!("test {task} {name}"), figure(value.as_f64())));
        }
    }
    let kind = if tested.is_empty() { "" } else { "validation " };
    let mut validated = Vec::new();
    for (task, metrics) in reported.eval.iter().flatten() {
        for (name, value) in metrics {
            validated.push((format!("{kind}{task} {name}"), figure(*value)));
        }
    }
    let step_name = if summary["steps"] == reported.step {
        "steps"
    } else if summary["best_step"] == reported.step {
        "best step"
    } else {
        "last step that passed"
    };
    let run = [
        ("samples".to_owned(), count("samples")),
        ("samples a second".into(), count("samples_per_second")),
        (
            "seconds of training".into(),
            format!("{:.1}", summary["train_seconds"].as_f64().unwrap_or_default()),
        ),
        (step_name.into(), HumanCount(reported.step).to_string()),
    ];
    let cards = |figures: &[(String, String)]| {
        html! { @for (name, value) in figures { div.card { b { (value) } (name) } } }
    };
    html! {
        div.figures { (cards(&validated)) (cards(&run)) }
        @if !tested.is_empty() {
            h2 { "Test data" }
            p.note { "Scored once, after training. Nothing was chosen on it." }
            div.figures { (cards(&tested)) }
        }
    }
}

fn over_steps(title: impl Into<String>, lines: Vec<(String, Vec<[f64; 2]>)>) -> Chart<'static> {
    Chart { title: title.into(), across: "step", lines, ..Chart::default() }
}

/// The keys that the last point with such an object has in it.
fn keys<'a>(points: &'a [Value], path: &[&str]) -> Vec<&'a str> {
    let object = |point: &'a Value| path.iter().fold(point, |value, key| &value[key]).as_object();
    points
        .iter()
        .rev()
        .find_map(object)
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str())
        .collect()
}

fn learning(reported: &Manifest, points: &[Value]) -> Markup {
    let mut charts = Vec::new();
    for task in keys(points, &["losses"]) {
        let mut lines = vec![("training".to_owned(), series(points, &["losses", task]))];
        let held_out = ["logloss", "mse"].map(|loss| series(points, &["eval", task, loss]));
        if let Some(line) = held_out.into_iter().find(|line| !line.is_empty()) {
            lines.push(("evaluation".into(), line));
        }
        charts.push(over_steps(format!("{task}: loss"), lines));
        let mut metrics =
            [keys(points, &["eval", task]), keys(points, &["running", task])].concat();
        metrics.sort_unstable();
        metrics.dedup();
        for metric in metrics.into_iter().filter(|metric| *metric != "logloss") {
            let kinds = [("eval", "evaluation"), ("running", "before learning")];
            let lines =
                kinds.map(|(key, name)| (name.to_owned(), series(points, &[key, task, metric])));
            // A lone value is among the headline's figures.
            if lines.iter().any(|(_, line)| line.len() > 1) {
                charts.push(over_steps(format!("{task}: {metric}"), lines.into()));
            }
        }
        if let Some(curves) = reported.curves.get(task) {
            let both = [
                ("ROC", "false positive rate", "true positive rate", &curves.roc),
                (
                    "calibration",
                    "mean score, by tenths of the rows",
                    "mean label",
                    &curves.calibration,
                ),
            ];
            charts.extend(both.map(|(title, across, name, line)| Chart {
                title: format!("{task}: {title}"),
                across,
                lines: vec![(name.into(), line.iter().map(|point| point.map(f64::from)).collect())],
                has_diagonal: true,
                starts_at_zero: true,
            }));
        }
    }
    html! { @for chart in charts { (chart.draw()) } }
}

fn growth(reported: &Manifest, points: &[Value]) -> Markup {
    let mut tables: Vec<_> = reported.tables.iter().collect();
    tables.sort_by_key(|(_, size)| Reverse(size.rows));
    let lines = tables
        .iter()
        .take(MOST_LINES)
        .map(|(name, _)| ((*name).clone(), series(points, &["table_rows", name])));
    let title =
        if tables.len() > MOST_LINES { "Rows in the largest tables" } else { "Rows in the tables" };
    let speed = vec![("samples a second".into(), series(points, &["samples_per_second"]))];
    html! {
        @for chart in [over_steps(title, lines.collect()), over_steps("Speed", speed)] {
            (Chart { starts_at_zero: true, ..chart }.draw())
        }
    }
}

fn optimiser(points: &[Value]) -> Markup {
    let norm = vec![("before clipping".into(), series(points, &["gradient_norm"]))];
    let rates =
        ["dense", "sparse"].map(|kind| (kind.to_owned(), series(points, &["learning_rate", kind])));
    let varies = rates.iter().any(|(_, line)| line.iter().any(|point| point[1] != line[0][1]));
    html! {
        (Chart { starts_at_zero: true, ..over_steps("Gradient norm", norm) }.draw())
        @if varies { (Chart { starts_at_zero: true, ..over_steps("Learning rate", rates.into()) }.draw()) }
    }
}

fn stages(points: &[Value]) -> Markup {
    let seconds = STAGES.map(|(stage, _)| {
        series(points, &["stage_seconds", stage]).iter().map(|point| point[1]).sum::<f64>()
    });
    let shares = seconds.map(|own| format!("{:.1}%", 100.0 * own / seconds.iter().sum::<f64>()));
    html! {
        @if seconds.iter().any(|own| *own > 0.0) {
            figure.wide {
                figcaption { "Where a step's time went" }
                div.stack { @for (at, share) in shares.iter().enumerate() { i class={ "c" (at) } style={ "width:" (share) } {} } }
                p.legend {
                    @for (at, (stage, meaning)) in STAGES.iter().enumerate() {
                        span { i class={ "c" (at) } {} b { (stage) " " (shares[at]) } " " (meaning) }
                    }
                }
            }
        }
    }
}

fn features(reported: &Manifest) -> Markup {
    let share = |share: Option<f64>| {
        let shown = share.map(|share| format!("{:.1}%", 100.0 * share));
        html! { td { @if let Some(shown) = shown { (shown) span.bar { i style={ "width:" (shown) } {} } } } }
    };
    html! {
        table {
            tr { th { "feature" } th { "mean length" } th { "null in training" } th { "unseen in evaluation" } }
            @for (name, stats) in &reported.features {
                tr.flagged[stats.warning().is_some()] {
                    td { (name) } td { (format!("{:.2}", stats.mean_length)) } (share(Some(stats.null_share))) (share(stats.unseen_share))
                }
            }
        }
    }
}

fn tables(reported: &Manifest) -> Markup {
    html! {
        table {
            tr { th { "table" } th { "rows" } th { "memory" } }
            @for (name, size) in &reported.tables {
                tr { td { (name) } td { (HumanCount(size.rows)) } td { (HumanBytes(size.bytes)) } }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifest(step: u64) -> Manifest {
        let eval = serde_json::from_value(json!({ "click": { "auc": 0.75 } })).unwrap();
        Manifest { step, eval, ..Manifest::default() }
    }

    #[test]
    fn test_metrics_stand_apart_from_those_of_validation() {
        let of = |summary: Value| page(&summary, &manifest(7), &[], &Value::Null);
        let tested = of(json!({ "test": { "click": { "auc": 0.625 } } }));
        assert!(tested.contains("<b>0.7500</b>validation click auc"));
        assert!(tested.contains("<b>0.6250</b>test click auc") && tested.contains("Scored once"));
        for untested in [json!({}), json!({ "test": {} })].map(of) {
            assert!(
                untested.contains("<b>0.7500</b>click auc") && !untested.contains("Scored once")
            );
        }
    }

    #[test]
    fn importances_of_another_step_are_not_shown() {
        let stored = json!({
            "step": 7,
            "ranked_by": { "click": "auc" },
            "importance": [{ "name": "price", "worsening": { "click": { "auc": 0.125 } } }],
        });
        let at = |step| page(&json!({}), &manifest(step), &[], &stored);
        assert!(at(7).contains("+0.1250"));
        assert!(!at(8).contains("Feature importance"));
    }
}
