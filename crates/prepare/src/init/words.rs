//! What a column's name suggests.

pub(super) const IDS: &[&str] = &[
    "id", "uid", "uuid", "guid", "key", "code", "no", "sku", "asin", "zip", "zipcode", "hash",
    "cat", "cate", "category", "type", "brand", "genre", "tag", "city", "region", "country",
    "hour", "hourmin", "weekday", "month", "c", "userid", "itemid", "movieid", "qid",
];
/// Ids where they end a name. In `user_clicks` they are only what is counted.
pub(super) const THINGS: &[&str] = &[
    "user", "customer", "member", "visitor", "item", "product", "movie", "video", "ad", "shop",
    "author", "device",
];
pub(super) const USERS: &[&str] = &["user", "userid", "uid", "customer", "member", "visitor"];
pub(super) const AMOUNTS: &[&str] = &[
    "count", "cnt", "num", "n", "total", "sum", "price", "amount", "cost", "quantity", "qty",
    "age", "duration", "length", "len", "size", "score", "rate", "ratio", "ms", "seconds", "days",
    "year", "i", "per", "minutes", "hours", "weeks", "months", "gain", "loss", "losses", "wage",
    "salary", "income", "revenue", "balance", "fee", "spend", "distance",
];
pub(super) const PASSING: &[&str] = &[
    "session",
    "order",
    "invoice",
    "request",
    "req",
    "visit",
    "basket",
    "cart",
    "transaction",
    "page",
    "pv",
    "group",
    "qid",
    "trace",
];
/// What the candidates that are ranked together have in common.
pub(super) const REQUESTS: &[&str] = &[
    "request",
    "requestid",
    "req",
    "reqid",
    "impression",
    "imp",
    "query",
    "qid",
    "search",
    "srch",
    "session",
    "sessionid",
    "slate",
    "display",
    "auction",
    "pageview",
    "pv",
    "pvid",
    "trace",
];
pub(super) const TIMES: &[&str] = &[
    "time",
    "timestamp",
    "ts",
    "date",
    "datetime",
    "dt",
    "day",
    "at",
    "ds",
    "t",
    "created",
    "updated",
    "when",
];
pub(super) const HISTORIES: &[&str] =
    &["hist", "history", "seq", "sequence", "recent", "past", "prev", "last", "clicked", "viewed"];
/// What a user does with a recommendation, and for how long.
pub(super) const REACTIONS: &[&str] = &[
    "label",
    "click",
    "clicked",
    "like",
    "liked",
    "loved",
    "hate",
    "follow",
    "comment",
    "forward",
    "share",
    "view",
    "enter",
    "cart",
    "buy",
    "bought",
    "purchase",
    "purchased",
    "conversion",
    "converted",
    "finish",
    "finished",
];
pub(super) const ATTENTION: &[&str] = &["play", "watch", "stay", "dwell"];
/// These make a reaction an earlier one.
pub(super) const EARLIER: &[&str] = &[
    "hist", "past", "prev", "previous", "last", "ever", "has", "before", "avg", "mean", "user",
    "item", "total",
];

/// Whether one of a name's `words` is in `vocabulary`, as it is or without a plural's "s".
pub(super) fn says(words: &[String], vocabulary: &[&str]) -> bool {
    words.iter().any(|word| {
        vocabulary.contains(&word.as_str())
            || word.strip_suffix('s').is_some_and(|one| one.len() > 1 && vocabulary.contains(&one))
    })
}

/// `CustomerID`, `customer id` and `customer_id2` all give "customer" and "id".
pub(super) fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut is_after_lower = false;
    for letter in name.chars() {
        if letter.is_uppercase() && is_after_lower {
            spaced.push(' ');
        }
        spaced.extend(if letter.is_alphabetic() { letter } else { ' ' }.to_lowercase());
        is_after_lower = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// A name without its letter case and punctuation.
pub(super) fn letters(name: &str) -> String {
    name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

/// Whether a column is `top`, or a field within it.
pub(super) fn is_within(column: &str, top: &str) -> bool {
    column.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
