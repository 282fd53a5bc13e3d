//! What one `--join` says: `PATH`, or `PATH:DATA_COLUMN=TABLE_COLUMN,...@TIME=VALID_FROM`.

use std::path::Path;

use crate::Error;
use crate::init::text::in_shell;

const SYNTAX: &str = "write it as PATH:DATA_COLUMN=TABLE_COLUMN, with commas between a key's columns, and then @TIME=VALID_FROM for a table whose rows hold from a time";

/// A column of the data, and the table's column that it is compared with.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pair {
    pub data: String,
    pub table: String,
}

/// How a row of the data finds its row of a table.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Key {
    pub pairs: Vec<Pair>,
    /// The data's time, and the time from which a row of the table holds.
    pub version: Option<Pair>,
}

#[derive(Debug, PartialEq)]
pub(super) struct JoinFlag {
    pub path: String,
    pub key: Option<Key>,
}

impl Pair {
    pub fn new(data: &str, table: &str) -> Pair {
        Pair { data: data.into(), table: table.into() }
    }

    /// One name stands for both.
    fn parse(text: &str) -> Option<Pair> {
        let (data, table) = text.split_once('=').unwrap_or((text, text));
        let is_whole = !data.is_empty() && !table.is_empty() && !table.contains('=');
        is_whole.then(|| Pair::new(data, table))
    }

    fn text(&self) -> String {
        format!("{}={}", self.data, self.table)
    }
}

impl Key {
    pub fn of(pairs: &[Pair]) -> Key {
        Key { pairs: pairs.to_vec(), version: None }
    }

    fn parse(text: &str) -> Option<Key> {
        let (pairs, version) = match text.split_once('@') {
            Some((pairs, version)) => (pairs, Some(Pair::parse(version)?)),
            None => (text, None),
        };
        let pairs = pairs.split(',').map(Pair::parse).collect::<Option<_>>()?;
        Some(Key { pairs, version })
    }

    /// The flag that gives this key, as a shell takes it.
    pub fn flag(&self, path: &str) -> String {
        let pairs: Vec<_> = self.pairs.iter().map(Pair::text).collect();
        let mut value = format!("{path}:{}", pairs.join(","));
        if let Some(version) = &self.version {
            value = format!("{value}@{}", version.text());
        }
        format!("--join {}", in_shell(&value))
    }
}

impl JoinFlag {
    /// What follows the last colon is a key if it has an `=`, names only `data_columns` or follows a
    /// table. A slash there makes it part of the path, as in `s3://bucket/day=7`.
    pub fn parse(text: &str, data_columns: &[String]) -> Result<JoinFlag, Error> {
        let whole = JoinFlag { path: text.into(), key: None };
        let Some((path, key)) = text.rsplit_once(':') else { return Ok(whole) };
        let is_column = |name: &str| data_columns.iter().any(|column| column == name);
        let is_table =
            path.ends_with(".parquet") || path.starts_with("frame://") || Path::new(path).exists();
        let is_key = is_table || key.contains('=') || key.split([',', '@']).all(is_column);
        if !is_key || key.contains(['/', '\\']) || Path::new(text).exists() {
            return Ok(whole);
        }
        match Key::parse(key) {
            Some(key) if !path.is_empty() => Ok(JoinFlag { path: path.into(), key: Some(key) }),
            _ => Err(Error::usage(format!("--join {text}: that is no table and key"), SYNTAX)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<JoinFlag, Error> {
        JoinFlag::parse(text, &["item".to_owned()])
    }

    #[test]
    fn a_colon_or_an_equals_sign_in_a_path_is_no_key() {
        for path in ["s3://bucket/day=7", "s3://bucket", "t/hour=10:00", "t/a:b=c/d.parquet"] {
            assert_eq!(parse(path).unwrap(), JoinFlag { path: path.into(), key: None });
        }
    }

    #[test]
    fn a_key_reads_back_from_its_flag() {
        let pairs = vec![Pair::new("item", "id"), Pair::new("shop", "shop")];
        let key = Key { pairs, version: Some(Pair::new("time", "since")) };
        let flag = key.flag("s3://bucket/day=7");
        assert_eq!(flag, "--join s3://bucket/day=7:item=id,shop=shop@time=since");
        let read = parse(flag.strip_prefix("--join ").unwrap()).unwrap();
        assert_eq!(read, JoinFlag { path: "s3://bucket/day=7".into(), key: Some(key) });
        assert_eq!(parse("t:item").unwrap().key, Some(Key::of(&[Pair::new("item", "item")])));
    }

    #[test]
    fn half_a_key_is_refused() {
        for text in ["t:item=", "t:=id", "t:a=b=c", "t:a=b,", "t:a=b@", ":a=b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
