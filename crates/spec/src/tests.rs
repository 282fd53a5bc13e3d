use std::path::Path;

use crate::*;

const FILE: &str = r#"
[data]
train = "/data/train"
holdout = 0.1

[sparse]
item = { dim = 8 }
history = { share = "item", pool = "Mean", max_length = 5 }
fields = { columns = ["C{1..2}", "f{09..10}"] }
age = { boundaries = [18, 25] }
age_x_city = { dim = 1, cross = ["age", "city"] }

[dense]
price = { transform = "log1p" }

[layers.logit]
type = "mlp"
inputs = ["history", "fields", "age_x_city", "price"]
output_units = 1

[tasks.click]

[train]
epochs = 2
"#;

fn parse(text: &str, flags: &[&str]) -> Result<Model, Error> {
    Model::parse(
        text,
        Path::new("shop.toml"),
        &flags.iter().map(|flag| flag.to_string()).collect::<Vec<_>>(),
    )
}

#[test]
fn groups_shares_and_crosses_resolve() {
    let model = parse(FILE, &[]).unwrap();
    let tables: Vec<_> =
        model.tables.iter().map(|table| (table.name.as_str(), table.dim)).collect();
    let fields = ["fields.C1", "fields.C2", "fields.f09", "fields.f10"].map(|name| (name, 16));
    assert_eq!(tables, [&[("item", 8)], &fields[..], &[("age_x_city", 1)]].concat());
    let cross = &model.sparse[5].columns;
    assert_eq!(
        (cross[0].boundaries.as_deref(), cross[1].name.as_str()),
        (Some(&[18.0, 25.0][..]), "city")
    );
    assert_eq!((model.name.as_str(), model.sparse[0].pooling), ("shop", Some(Pooling::Mean)));
}

#[test]
fn the_resolved_file_reads_back_as_the_same_model() {
    let mut model = parse(FILE, &["train.early_stopping=2", "optimizer.sparse=ftrl"]).unwrap();
    model.set_dense_width("dense.price", 3);
    let again = parse(&model.to_toml(), &[]).unwrap();
    assert_eq!(again.changes_since(&model), []);
    assert_eq!(
        (&again.sparse, &again.dense, &again.layers),
        (&model.sparse, &model.dense, &model.layers)
    );
    assert_eq!((again.optimizer, again.train), (model.optimizer, model.train));
}

#[test]
fn a_file_saved_on_windows_is_the_same() {
    let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    assert_eq!(parse(&windows, &[]).unwrap().changes_since(&parse(FILE, &[]).unwrap()), []);
}

#[test]
fn a_flag_replaces_the_alternative_key() {
    let model = parse(FILE, &["train.max_steps=7", "data.eval=2026-01-01"]).unwrap();
    assert_eq!(
        (model.train.epochs, model.train.max_steps, model.data.holdout),
        (None, Some(7), None)
    );
    assert_eq!(
        Path::new(&model.data.eval[0]),
        Path::new(".").canonicalize().unwrap().join("2026-01-01")
    );
    let changes = model.changes_since(&parse(FILE, &[]).unwrap());
    let keys: Vec<_> = changes.iter().map(|change| change.key.as_str()).collect();
    assert_eq!(keys, ["data.eval", "data.holdout", "train.max_steps", "train.epochs"]);
}

#[test]
fn only_a_flag_that_changes_the_mode_drops_its_settings() {
    let file = format!("{FILE}replicas_to_aggregate = 3");
    let mode_with = |flag| parse(&file, &[flag]).unwrap().train.mode;
    assert_eq!(mode_with("train.mode=sync"), crate::Mode::Sync { replicas_to_aggregate: Some(3) });
    assert!(mode_with("train.mode=async").is_async());
}

#[test]
fn mistakes_name_their_key_line_and_mend() {
    let cases = [
        (
            "max_length",
            "max_lenght",
            "sparse.history.max_lenght: unknown key\n  --> shop.toml:8\n  help: did you mean `max_length`?",
        ),
        (
            "inputs =",
            "inptus =",
            "layers.logit.inptus: unknown key\n  --> shop.toml:18\n  help: did you mean `inputs`?",
        ),
        (
            "[layers.",
            "[layer.",
            "layer: unknown key\n  --> shop.toml:16\n  help: did you mean `layers`?",
        ),
        ("\"mlp\"", "\"mpl\"", "did you mean \"mlp\"?"),
        (
            "\"price\"]",
            "\"prize\"]",
            "no feature or layer is named `prize`\n  --> shop.toml:18\n  help: did you mean `price`?",
        ),
        (", \"price\"]", "]", "dense.price: no layer or task uses `price`\n  --> shop.toml:14"),
        (
            "dim = 8",
            "dim = 0",
            "sparse.item.dim: expected a whole number from 1 to the limit of 4096, found 0",
        ),
        ("dim = 8", "dim = ", "not valid TOML"),
        ("dim = 8", "share = \"history\"", "`item` has no table of its own"),
        ("max_length = 5", "dim = 4", "is 4, but the table of `item` has 8"),
        ("[18, 25]", "[25, 18]", "each above the one before"),
        ("C{1..2}", "C{1..99999999999}", "more than the limit of 4096 features"),
        ("C{1..2}", "f{09..09}", "names \"f09\" twice"),
        ("price = ", "item = ", "the name `item` is taken by `sparse.item`"),
        ("epochs = 2", "mode = \"gossip\"", "train.mode: expected"),
        (
            "epochs = 2",
            "mode = \"ako\"\n[optimizer]\ndense = \"ftrl\"",
            "would undo what the other workers",
        ),
        ("epochs = 2", "merge_every = 2", "applies to `mode = \"local_sgd\"` only"),
        (
            "[tasks.click]",
            "[tasks.click]\nloss = \"mse\"\nmetrics = [\"auc\"]",
            "its metrics are mse, mae",
        ),
        ("epochs = 2", "early_stopping = { metric = \"gauc\" }", "does not name one metric"),
        ("[tasks.click]", "[tasks.click]\nmetrics = [\"gauc\"]", "add `group_by"),
        ("[tasks.click]", "", "the model has no tasks"),
        ("inputs =", "fields =", "rename it to `inputs`"),
        ("output_units = 1", "gates = 2", "is a number, and names are needed"),
        ("[tasks.click]", "[tasks.click]\ngiven = \"click\"", "in a cycle"),
        ("[tasks.click]", "[tasks.click]\ngiven = \"clik\"", "did you mean `click`?"),
        ("[tasks.click]", "[tasks.click]\nmetrics = [\"recall@0\"]", "with K from 1"),
        (
            "[tasks.click]",
            "[layers.m]\ntype = \"mmoe\"\ninputs = [\"logit\"]\ngates = [\"a\", \"b\"]\n[tasks.click]\ninput = \"m.a\"",
            "layers.m.gates: no layer or task uses `m.b`\n  --> shop.toml:24",
        ),
        (
            "holdout = 0.1",
            "negatives_kept = { label = \"buy\", train = 0.1 }",
            "`buy` is not a logistic task or its label",
        ),
        ("train = \"/data/train\"", "train = []", "data.train: is empty"),
        ("[\"age\", \"city\"]", "\"age\"", "cross: needs two to eight names"),
        ("holdout = 0.1", "negatives_kept = 0.1", "data.negatives_kept.label: missing"),
        ("holdout = 0.1", "folow = true", "data.folow: unknown key"),
    ];
    for (from, to, want) in cases {
        let error = parse(&FILE.replacen(from, to, 1), &[]).unwrap_err().to_string();
        assert!(error.contains(want), "{to}: {error}");
    }
    let flags = [
        ("trian.epochs=1", "trian: unknown key\n  --> --set trian.epochs"),
        ("train.epochs=many", "found \"many\"\n  --> --set train.epochs"),
        ("train.epochs", "not KEY=VALUE"),
        ("train.epochs.x=1", "`epochs` has no keys inside it"),
        ("layers.logit.inputs=[a,b]", "quote it for the shell"),
        ("optimizer.dense.betas=0.9", "betas: needs two numbers"),
        // These two are in range until they are rounded to `f32`.
        ("optimizer.dense.eps=1e-60", "expected a number above 0"),
        ("layers.logit.dropout=0.9999999999", "up to but not including 1"),
        ("optimizer.dense.lr=nan", "expected a number, 0 or more"),
    ];
    for (flag, want) in flags {
        let error = parse(FILE, &[flag]).unwrap_err().to_string();
        assert!(error.contains(want), "{flag}: {error}");
    }
}

#[test]
fn a_gpu_or_the_users_code_implies_pytorch_and_reads_back_so() {
    let module = r#"layers.logit={ type = "torch", module = "own.Net", inputs = ["history", "fields", "age_x_city", "price"] }"#;
    assert_eq!(parse(FILE, &[]).unwrap().train.backend, Backend::Native);
    for flag in ["train.device=cuda", "tasks.click.loss_function=own:focal", module] {
        let model = parse(FILE, &[flag]).unwrap();
        assert!(model.train.uses_all_reduce(), "{flag}");
        assert_eq!(parse(&model.to_toml(), &[]).unwrap().changes_since(&model), [], "{flag}");
        let error = parse(FILE, &[flag, "train.backend=native"]).unwrap_err().to_string();
        assert!(error.contains("needs PyTorch"), "{error}");
    }
    let error = parse(FILE, &["train.compile=true"]).unwrap_err().to_string();
    assert!(error.starts_with("train.compile: applies to"), "{error}");
}
