//! The models that every test runs. A new layer or op needs one more entry in [`layers`].

use std::path::Path;

use xdl_spec::Model;

/// `x` stands for the layers under test, which a last layer turns into the logits of a task for each loss.
pub(super) fn model(layers: &str) -> Result<Model, xdl_spec::Error> {
    let text = format!(
        r#"
        data.train = "/unread"
        dense.price = {{ shape = 3 }}
        dense.photo = {{ shape = [5, 4, 3] }}
        tasks.a = {{ input = "logit" }}
        tasks.c = {{ input = "logit", loss = "softmax" }}
        tasks.d = {{ input = "logit", loss = "mse", loss_weight = 0.1, output_scale = 3, output_offset = -1 }}
        tasks.b = {{ input = "logit", loss_weight = 0.5 }}
        [sparse]
        item = {{ dim = 3 }}
        tags = {{ dim = 3, pool = "mean" }}
        words = {{ share = "tags", pool = "sqrtn" }}
        seen = {{ share = "item", pool = "none" }}
        [layers]
        history = {{ type = "pool", inputs = ["seen"] }}
        logit = {{ type = "mlp", inputs = ["x", "item", "tags", "words", "price", "history", "glance"], output_units = 2 }}
        glance = {{ type = "mlp", inputs = ["photo"], output_units = 1 }}
        {layers}
        "#
    );
    Model::parse(&text, Path::new("test.toml"), &[])
}

/// Each entry defines a layer `x`. Together they use every op.
pub(super) fn layers() -> Vec<String> {
    let mlp = |keys: &str| {
        format!(r#"x = {{ type = "mlp", inputs = ["item", "price", "tags"], {keys} }}"#)
    };
    let din = |keys: &str| {
        format!(r#"x = {{ type = "din_attention", query = ["item"], keys = ["seen"], {keys} }}"#)
    };
    let mut all = vec![
        mlp(r#"units = [70, 50], activation = "tanh""#),
        mlp(r#"units = [9], activation = "gelu", dropout = 0.3, l2_normalize = true"#),
        mlp(r#"units = [9, 5], activation = "tanh", batch_norm = true"#),
        din("units = []"),
        r#"x = { type = "sum", inputs = ["item", "price"] }"#.into(),
        r#"x = { type = "add", fields = ["item", "price", "item"] }"#.into(),
        r#"x = { type = "multiply", fields = ["item", "price", "history", "item"] }"#.into(),
        r#"x = { type = "fm", fields = ["item", "price", "tags", "history"] }"#.into(),
        r#"x = { type = "cross_net", inputs = ["item", "price"] }"#.into(),
        r#"x = { type = "cross_net", inputs = ["item", "price"], depth = 3, rank = 2 }"#.into(),
        r#"x = { type = "piecewise_linear", inputs = ["item", "price"], boundaries = [-0.7, 0.1, 0.9] }"#.into(),
        r#"x = { type = "piecewise_linear", inputs = ["price"], boundaries = [0, 0.5, 0.6, 2], dim = 4 }"#.into(),
        r#"x = { type = "feature_gate", inputs = ["item", "price"], context = ["tags"], units = [5] }"#.into(),
        r#"x = { type = "bilinear", left = ["item", "price"], right = ["tags"], heads = 3 }"#.into(),
        r#"x = { type = "mmoe", inputs = ["item", "price"], units = [5], activation = "tanh", gates = ["a", "b"] }"#.into(),
        r#"x = { type = "ple", inputs = ["item"], depth = 2, units = [5], activation = "tanh", gates = ["a", "b"] }"#.into(),
        r#"x = { type = "pool", inputs = ["y"] }
           y = { type = "gru", inputs = ["seen"], aux_loss = 0.7 }"#.into(),
        r#"x = { type = "augru", query = ["item"], keys = ["y"], units = 17, attention_units = [4] }
           y = { type = "gru", inputs = ["seen"], units = [4, 9], aux_loss = true }"#.into(),
        r#"x = { type = "pool", inputs = ["y"], pool = "mean" }
           y = { type = "transformer", inputs = ["seen", "z"], heads = 2, depth = 2, activation = "gelu", dropout = 0.1 }
           z = { type = "mlp", inputs = ["seen"], output_units = 7 }"#.into(),
        r#"x = { type = "pool", inputs = ["y", "z"] }
           y = { type = "multiply", fields = ["seen", "seen"] }
           z = { type = "fm", fields = ["seen", "y"] }"#.into(),
        r#"x = { type = "mlp", inputs = ["item"], output_units = 2 }
           [tasks.e]
           input = "x"
           given = "a"
           [tasks.f]
           loss = "in_batch_softmax"
           query = "logit"
           candidate = "x"
           candidate_id = "item"
           temperature = 0.5
           loss_weight = 0.7"#.into(),
        r#"x = { type = "conv2d", inputs = ["photo"], filters = 2, kernel = 2, activation = "tanh" }"#.into(),
        r#"x = { type = "conv2d", inputs = ["y"], filters = 3, kernel = 5, activation = "gelu" }
           y = { type = "conv2d", inputs = ["photo"], filters = 9, activation = "sigmoid", max_pool = 2 }"#.into(),
        din("units = [7], softmax = false"),
        r#"x = { type = "dot_interaction", fields = ["item", "price", "tags", "history"] }"#.into(),
        r#"x = { type = "concat", inputs = ["history", "item", "history"] }"#.into(),
        r#"x = { type = "din_attention", query = ["price"], keys = ["y"], units = [4] }
           y = { type = "mlp", inputs = ["seen", "seen"], units = [300, 250], activation = "tanh", output_units = 3 }"#
            .into(),
    ];
    for activation in ["relu", "prelu", "dice", "sigmoid"] {
        all.extend([mlp, din].map(|layer: fn(&str) -> String| {
            layer(&format!(r#"units = [9, 5], activation = "{activation}""#))
        }));
    }
    all.extend(
        ["mean", "sqrtn", "max"]
            .map(|pool| format!(r#"x = {{ type = "pool", inputs = ["seen"], pool = "{pool}" }}"#)),
    );
    all
}
