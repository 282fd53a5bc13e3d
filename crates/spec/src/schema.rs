//! The model file's JSON Schema, which is derived from the keys' declarations.
//!
//! It checks each key alone. Rules that tie keys together, such as which keys a type of layer has,
//! are left to the parser.

use serde_json::{Value as Json, json};

use crate::keys::table_schema;
use crate::parse::ModelKeys;

/// The schema with which editors complete and check a model file, as JSON text.
pub fn json_schema() -> String {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "xdl model file",
    });
    let Json::Object(root) = table_schema::<ModelKeys>() else {
        unreachable!("a table's schema is an object")
    };
    for (keyword, value) in root {
        schema[keyword] = value;
    }
    format!("{schema:#}")
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    #[test]
    fn the_copy_in_the_docs_is_the_derived_schema() {
        let copy = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/model.schema.json");
        let derived = json_schema() + "\n";
        if env::var_os("XDL_WRITE_SCHEMA").is_some() {
            fs::write(copy, &derived).unwrap();
        }
        assert!(
            fs::read_to_string(copy).unwrap() == derived,
            "docs/model.schema.json is generated, and is out of date. Write it again with\n\
             XDL_WRITE_SCHEMA=1 cargo test -p xdl-spec schema"
        );
    }
}
