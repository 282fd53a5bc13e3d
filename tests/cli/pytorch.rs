//! Twenty steps against PyTorch's, from the scripts in `tests/fixtures`.

use serde_json::Value;
use xdl_kernels::Isa;

use crate::harness::*;

#[test]
fn din_and_every_optimiser_match_pytorch_on_every_instruction_set() {
    compare(include_str!("../fixtures/torch.json"));
}

#[test]
fn every_family_of_models_matches_pytorch_on_every_instruction_set() {
    compare(include_str!("../fixtures/zoo.json"));
}

#[test]
fn next_item_models_match_pytorch_on_every_instruction_set() {
    compare(include_str!("../fixtures/next-item.json"));
}

fn compare(cases: &str) {
    let cases: Value = serde_json::from_str(cases).unwrap();
    for isa in Isa::available() {
        let project = Project::empty();
        for (name, case) in cases.as_object().unwrap() {
            let flags: String = case["set"]
                .as_array()
                .unwrap()
                .iter()
                .map(|flag| format!(" --set {flag}"))
                .collect();
            project
                .run(&format!(
                    "xdl-train --model {} --isa {isa} --output {name}{flags}",
                    shipped(&format!(
                        "tests/fixtures/{}",
                        case["model"].as_str().unwrap_or("steps.toml")
                    ))
                ))
                .exits(0, isa.name());
            let compare = |what: &str, got: Vec<f64>, want: &Value| {
                let want = want.as_array().unwrap();
                assert_eq!(got.len(), want.len(), "{name}: {what}");
                let worst = got
                    .iter()
                    .zip(want)
                    .map(|(got, want)| (got - want.as_f64().unwrap()).abs())
                    .fold(0.0, f64::max);
                assert!(worst < 1e-4, "{name} on {isa}: {what} is off by {worst}");
            };
            compare(
                "the loss",
                project.metrics(name).iter().map(|point| point["loss"].as_f64().unwrap()).collect(),
                &case["losses"],
            );
            for (what, weights) in
                project.weights(name).into_iter().filter(|(what, _)| !what.contains(':'))
            {
                compare(
                    &what,
                    weights.into_iter().map(f64::from).collect(),
                    &case["weights"][&what],
                );
            }
        }
    }
}
