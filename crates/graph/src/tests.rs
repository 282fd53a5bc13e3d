use std::path::Path;

use xdl_spec::Model;

use crate::ops::FusibleActivation;
use crate::*;

/// `x` stands for the layers under test, which a last layer turns into the logits of a task for each loss.
fn model(layers: &str) -> Result<Model, xdl_spec::Error> {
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

#[test]
fn wrong_wiring_names_the_layer() {
    let cases = [
        (r#"x = { type = "concat", inputs = ["logit"] }"#, "cycle: logit reads x reads logit"),
        (
            r#"x = { type = "concat", inputs = ["seen", "item"] }"#,
            "layers.x.inputs: `seen` is a sequence and `item` is a vector",
        ),
        (
            r#"x = { type = "pool", inputs = ["item"] }"#,
            "`item` is a vector, and a sequence is needed",
        ),
        (
            r#"x = { type = "din_attention", query = ["item", "tags"], keys = ["seen"] }"#,
            "is 6 wide, but `keys` is 3 wide\n  --> test.toml:18",
        ),
        (r#"x = { type = "dot_interaction", fields = ["item"] }"#, "at least two"),
        (
            r#"x = { type = "fm", fields = ["item", "photo"] }"#,
            "`photo` is 60 wide, but `item` is 3 wide",
        ),
        (
            r#"x = { type = "multiply", fields = ["item", "seen"] }"#,
            "`seen` is a sequence and `item` is a vector",
        ),
        (
            r#"x = { type = "transformer", inputs = ["seen"], heads = 2 }"#,
            "layers.x.heads: is 2, and `inputs` is 3 wide",
        ),
        (r#"x = { type = "gru", inputs = ["item"] }"#, "a sequence is needed"),
        (
            r#"x = { type = "ple", inputs = ["item"], experts = 200, depth = 200, units = [1], gates = ["a"] }"#,
            "limit of 8192 tensors",
        ),
        (
            r#"x = { type = "conv2d", inputs = ["price"], filters = 2 }"#,
            "layers.x.inputs: is not an image",
        ),
        (
            r#"x = { type = "conv2d", inputs = ["photo"], filters = 2, max_pool = 5 }"#,
            "the image is 5 by 4",
        ),
        (
            r#"x = { type = "mlp", inputs = ["item"], units = [1000000, 1000000] }"#,
            "limit of 268435456 dense parameters",
        ),
    ];
    for (layers, want) in cases {
        let error = compile(&model(layers).unwrap()).err().unwrap().to_string();
        assert!(error.contains(want), "{error}");
    }
}

/// The ops that the layer `x` is left with after the passes.
fn ops_of_x(layers: &str) -> Vec<Op> {
    let model = model(layers).unwrap();
    let x = model.layers.iter().position(|layer| layer.name == "x");
    let nodes = compile(&model).unwrap().nodes.into_iter();
    nodes.filter(|node| node.layer == x).map(|node| node.op).collect()
}

#[test]
fn an_activation_is_fused_only_into_a_product_right_before_it() {
    let ops =
        ops_of_x(r#"x = { type = "mlp", inputs = ["price"], units = [4], output_units = 2 }"#);
    let [Op::Concat(_), Op::Linear(hidden), Op::Linear(output)] = &ops[..] else {
        panic!("{ops:?}")
    };
    assert_eq!(hidden.activation, FusibleActivation::Relu);
    assert_eq!(output.activation, FusibleActivation::Identity);
    assert_eq!(output.input, hidden.input + 1);

    let ops =
        ops_of_x(r#"x = { type = "mlp", inputs = ["price"], units = [4], batch_norm = true }"#);
    let [Op::Concat(_), Op::Linear(hidden), Op::BatchNorm(_), Op::Affine(_), Op::Activate(_)] =
        &ops[..]
    else {
        panic!("{ops:?}")
    };
    assert_eq!(hidden.activation, FusibleActivation::Identity);
}

#[test]
fn the_layout_ends_with_large_matrices_and_then_running_statistics() {
    let layers = r#"x = { type = "mlp", inputs = ["photo"], units = [40], batch_norm = true }"#;
    let layout = compile(&model(layers).unwrap()).unwrap().layout;
    let range = |name: &str| {
        let parameter = layout.parameters().iter().find(|parameter| parameter.name == name);
        parameter.unwrap().range.clone()
    };
    let trained = layout.trained_floats();
    assert_eq!(range("x.0.weight"), layout.small_floats()..trained);
    assert_eq!(range("x.0.norm.running_mean"), trained..trained + 40);
    assert_eq!(range("x.0.norm.running_var"), trained + 40..layout.floats());
}
