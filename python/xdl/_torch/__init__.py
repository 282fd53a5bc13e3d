"""The PyTorch back end's Python half. Its Rust half is `python/src/torch/`.

entry        what the engine calls
lowering     the graph as PyTorch operations, with `row_ops`, `batch_ops`, `modules` and `compiling`
axes         what sequence ops need of a layout: jagged in training, and padded in ONNX
tower        one batch: `transfer` brings it, `batch` takes it apart, `losses` ends it
replica      the dense weights on their device, with `optimizer` and `group`
export       the lowering as ONNX, behind the lookups and transforms of `raw_inputs`
"""
