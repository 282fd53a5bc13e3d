//! What is wrong with a model file, where, and how to mend it.

use std::fmt;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The dotted key. It is empty for an error about the file as a whole.
    pub key: String,
    pub message: String,
    /// The file and line, such as `din.toml:14`, or the `--set` flag.
    pub place: String,
    pub help: Option<String>,
}

impl Error {
    /// An error that is about no one key.
    pub(crate) fn at(place: String, message: impl Into<String>) -> Error {
        Error { key: String::new(), message: message.into(), place, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Error {
        Error { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        write!(f, "{}\n  --> {}", self.message, self.place)?;
        if let Some(help) = &self.help {
            write!(f, "\n  help: {help}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// The candidate that `word` most likely misspells. Of equally near ones, it is the first.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(256).flat_map(char::to_lowercase).collect();
    let mut best = None;
    let mut best_score = 0.0;
    for candidate in candidates {
        let score = strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase());
        if score >= 0.5 && score > best_score {
            best = Some(candidate);
            best_score = score;
        }
    }
    best
}

/// Lists what there is to choose from, after "did you mean `a`?" if one candidate is near `word`.
pub(crate) fn suggest(word: &str, what: &str, candidates: &[&str]) -> String {
    const SHOWN: usize = 24;
    let shown: Vec<_> = candidates.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    let mut list = shown.join(", ");
    if candidates.len() > SHOWN {
        list += ", ...";
    }
    match nearest(word, candidates.iter().copied()) {
        Some(near) => format!("did you mean `{near}`? The {what} are {list}"),
        None => format!("the {what} are {list}"),
    }
}
