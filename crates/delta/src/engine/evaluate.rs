//! The kernel's expressions. With no filter and no statistics, they only rearrange an action's fields.

use std::sync::Arc;

use delta_kernel::expressions::Scalar;
use delta_kernel::schema::{DataType, SchemaRef};
use delta_kernel::{
    EngineData, EvaluationHandler, Expression, ExpressionEvaluator, ExpressionRef, KernelResult,
    PredicateEvaluator, PredicateRef,
};
use serde_json::{Map, Value};

use super::rows::field;
use super::{Engine, Rows, not_needed};

struct Projection {
    expression: ExpressionRef,
    output: DataType,
}

fn evaluate(expression: &Expression, output: &DataType, row: &Value) -> KernelResult<Value> {
    match (expression, output) {
        (Expression::Literal(Scalar::Null(_)), _) => Ok(Value::Null),
        (Expression::Column(name), _) => Ok(field(row, name).clone()),
        (Expression::Struct(parts, None), DataType::Struct(schema)) => {
            let mut members = Map::new();
            for (part, field) in parts.iter().zip(schema.fields()) {
                members.insert(field.name().clone(), evaluate(part, field.data_type(), row)?);
            }
            Ok(members.into())
        }
        _ => not_needed(&format!("the expression {expression}")),
    }
}

impl ExpressionEvaluator for Projection {
    fn evaluate(&self, batch: &dyn EngineData) -> KernelResult<Box<dyn EngineData>> {
        let rows = Rows::view(batch)?;
        let values = rows.values.iter().map(|row| evaluate(&self.expression, &self.output, row));
        Ok(Box::new(Rows { path: rows.path.clone(), values: values.collect::<KernelResult<_>>()? }))
    }
}

impl EvaluationHandler for Engine {
    fn new_expression_evaluator(
        &self,
        _input: SchemaRef,
        expression: ExpressionRef,
        output: DataType,
    ) -> KernelResult<Arc<dyn ExpressionEvaluator>> {
        Ok(Arc::new(Projection { expression, output }))
    }

    fn new_predicate_evaluator(
        &self,
        _: SchemaRef,
        _: PredicateRef,
    ) -> KernelResult<Arc<dyn PredicateEvaluator>> {
        not_needed("a filter")
    }

    fn create_many(&self, _: SchemaRef, _: Vec<Vec<Scalar>>) -> KernelResult<Box<dyn EngineData>> {
        not_needed("a write")
    }
}
