//! Dense weights, as safetensors.

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

const _: () = assert!(cfg!(target_endian = "little"), "floats are stored as they lie in memory");

impl Tensor {
    pub fn encode(tensors: &[Tensor]) -> Vec<u8> {
        let views = tensors.iter().map(|tensor| {
            let view = TensorView::new(
                Dtype::F32,
                tensor.shape.clone(),
                bytemuck::cast_slice(&tensor.values),
            );
            (&tensor.name, view.expect("as many values as the shape has"))
        });
        safetensors::serialize(views, None).expect("a header of plain names")
    }

    pub fn decode(bytes: &[u8]) -> Result<Vec<Tensor>, String> {
        let file = SafeTensors::deserialize(bytes).map_err(|error| error.to_string())?;
        let tensor = |(name, view): (&str, TensorView)| match view.dtype() {
            Dtype::F32 => {
                let values =
                    view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
                Ok(Tensor { name: name.to_owned(), shape: view.shape().to_vec(), values })
            }
            other => Err(format!("`{name}` holds {other}, not F32")),
        };
        file.iter().map(tensor).collect()
    }
}
