//! Column mapping: a file's Parquet schema under the table's names.

use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::schema::{Field, Kind};

pub(crate) fn schema(stored: &SchemaDescriptor, columns: &[&Field]) -> Result<SchemaDescriptor> {
    let root = stored.root_schema();
    let is_by_id = columns.iter().any(|column| column.id.is_some());
    let is_traceable =
        |node: &TypePtr| node.get_basic_info().has_id() || find(node, columns).is_some();
    if is_by_id && !children(root).iter().any(is_traceable) {
        let what = "the table maps its columns by id, and one of its files has no field ids";
        return Err(ParquetError::General(what.into()));
    }
    let root = rebuild(root, root.name(), members(root, columns)?)?;
    Ok(SchemaDescriptor::new(root))
}

fn children(node: &Type) -> &[TypePtr] {
    if node.is_group() { node.get_fields() } else { &[] }
}

/// The table's field that a stored one holds.
fn find<'a>(node: &Type, fields: &[&'a Field]) -> Option<&'a Field> {
    let about = node.get_basic_info();
    let mut fields = fields.iter().copied();
    if about.has_id() && fields.clone().any(|field| field.id.is_some()) {
        return fields.find(|field| field.id == Some(about.id().into()));
    }
    let exact = fields.clone().find(|field| field.stored_name == node.name());
    // Delta's names do not tell capitals apart.
    exact.or_else(|| fields.find(|field| field.stored_name.eq_ignore_ascii_case(node.name())))
}

/// The children of a struct.
fn members(node: &Type, fields: &[&Field]) -> Result<Vec<TypePtr>> {
    let member = |child: &TypePtr| match find(child, fields) {
        Some(field) => rebuild(child, &field.name, inside(child, &field.kind)?),
        None => rebuild(child, &format!("\0{}", child.name()), children(child).to_vec()),
    };
    children(node).iter().map(member).collect()
}

/// A node that keeps its own name, such as a list's element.
fn level(node: &Type, kind: &Kind) -> Result<TypePtr> {
    rebuild(node, node.name(), inside(node, kind)?)
}

/// The children of a node that holds a `kind`.
fn inside(node: &Type, kind: &Kind) -> Result<Vec<TypePtr>> {
    let is_list = node.get_basic_info().converted_type() == ConvertedType::LIST;
    match (kind, children(node)) {
        (Kind::Struct(fields), _) => members(node, &fields.iter().collect::<Vec<_>>()),
        (Kind::List(item), [repeated]) if is_list => match children(repeated) {
            [element] if !is_element(repeated, node) => {
                Ok(vec![rebuild(repeated, repeated.name(), vec![level(element, item)?])?])
            }
            _ => Ok(vec![level(repeated, item)?]),
        },
        // A repeated field with no list around it.
        (Kind::List(item), _) => inside(node, item),
        (Kind::Map(key_kind, value_kind), [pairs]) => match children(pairs) {
            [key, value] => {
                let both = vec![level(key, key_kind)?, level(value, value_kind)?];
                Ok(vec![rebuild(pairs, pairs.name(), both)?])
            }
            _ => Ok(vec![pairs.clone()]),
        },
        (_, unchanged) => Ok(unchanged.to_vec()),
    }
}

/// Whether a list's repeated group of one field is the element itself, by Parquet's rules for the
/// lists of older writers.
fn is_element(repeated: &Type, list: &Type) -> bool {
    let holds_repeated = children(repeated).iter().any(|child| {
        let about = child.get_basic_info();
        about.has_repetition() && about.repetition() == Repetition::REPEATED
    });
    holds_repeated
        || repeated.name() == "array"
        || repeated.name() == format!("{}_tuple", list.name())
}

/// A copy of `node` with another name and, if it is a group, other children.
fn rebuild(node: &Type, name: &str, children: Vec<TypePtr>) -> Result<TypePtr> {
    let about = node.get_basic_info();
    let id = about.has_id().then(|| about.id());
    let copy = match node {
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(about.repetition())
                .with_converted_type(about.converted_type())
                .with_logical_type(about.logical_type_ref().cloned())
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_id(id)
                .build()?
        }
        Type::GroupType { .. } => {
            let mut group = Type::group_type_builder(name)
                .with_converted_type(about.converted_type())
                .with_logical_type(about.logical_type_ref().cloned())
                .with_fields(children)
                .with_id(id);
            if about.has_repetition() {
                group = group.with_repetition(about.repetition());
            }
            group.build()?
        }
    };
    Ok(Arc::new(copy))
}
