//! What is wrong with a model file, where, and how to mend it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The dotted key, or nothing for the file as a whole.
    pub key: String,
    pub message: String,
    /// `din.toml:14`, or the `--set` flag.
    pub place: String,
    pub help: Option<String>,
}

impl Error {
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
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

impl std::error::Error for Error {}

/// The candidate that `word` most likely misspells.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(256).flat_map(char::to_lowercase).collect();
    let score =
        |candidate: &str| strsim::normalized_damerau_levenshtein(&word, &candidate.to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (score(candidate), candidate));
    let best = scored.reduce(|best, other| if other.0 > best.0 { other } else { best });
    best.filter(|(score, _)| *score >= 0.5).map(|(_, candidate)| candidate)
}

/// "did you mean `a`?" where one is near, and always what there is to choose from.
pub(crate) fn suggest(word: &str, what: &str, candidates: &[&str]) -> String {
    const SHOWN: usize = 24;
    let mut list = candidates
        .iter()
        .take(SHOWN)
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(", ");
    if candidates.len() > SHOWN {
        list += ", ...";
    }
    match nearest(word, candidates.iter().copied()) {
        Some(near) => format!("did you mean `{near}`? The {what} are {list}"),
        None => format!("the {what} are {list}"),
    }
}
