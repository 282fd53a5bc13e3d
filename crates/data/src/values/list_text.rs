//! A flat list spelt as text, as Python, NumPy, JSON, Spark and PostgreSQL write it.
//!
//! ```text
//! [1, 2]   ['a', "b"]   [New York, Rome]   {1,2}   (1, 2)   [1 2]   ['a' 'b']
//! [np.int64(1), np.str_('a')]   array([1, 2], dtype=int32)
//! ```
//!
//! Spaces separate only numbers and quoted items, so `[New York]` has one item.

use std::borrow::Cow;
use std::str::Chars;

const CUT_MARK: &str = "...";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListItem<'a> {
    /// `None`, `nan`, `null` and the like, without quotes.
    Null,
    Bare(&'a str),
    /// Without its quotes, and with its escapes resolved.
    Quoted(Cow<'a, str>),
}

impl ListItem<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            ListItem::Null => None,
            ListItem::Bare(text) => Some(text),
            ListItem::Quoted(text) => Some(text),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListTextError {
    #[error("it is not a flat list")]
    NotAList,
    /// NumPy prints only the ends of an array of more than 1,000 items, and pandas only the start.
    #[error("it is a list that was cut short with \"...\" when it was printed")]
    CutShort,
}

/// The items of a list. Text that is none is refused at its first bytes, and allocates nothing.
pub fn parse_list_text(text: &str) -> Result<Vec<ListItem<'_>>, ListTextError> {
    let text = text.trim();
    if text == "set()" {
        return Ok(Vec::new());
    }
    let text = within_array_call(text).unwrap_or(text);
    let close = match text.bytes().next() {
        Some(b'[') => ']',
        Some(b'{') => '}',
        Some(b'(') => ')',
        _ => return Err(ListTextError::NotAList),
    };
    let Some(inner) = text[1..].strip_suffix(close) else {
        let is_cut = close == ']' && text.ends_with(CUT_MARK) && !text.contains(']');
        return Err(if is_cut { ListTextError::CutShort } else { ListTextError::NotAList });
    };
    let inner = inner.trim();
    let spaced = if close == ']' { spaced_items(inner) } else { None };
    let items = spaced.or_else(|| comma_items(inner)).ok_or(ListTextError::NotAList)?;
    // "(5.00)" is an amount, and "(see above, or below)" a remark.
    if close == ')' && !inner.is_empty() && !(inner.contains(',') && items.iter().all(is_literal)) {
        return Err(ListTextError::NotAList);
    }
    if items.contains(&ListItem::Bare(CUT_MARK)) {
        return Err(ListTextError::CutShort);
    }
    Ok(items)
}

/// The `[1, 2]` of `array([1, 2], dtype=int32)`.
fn within_array_call(text: &str) -> Option<&str> {
    let calls = ["array(", "np.array(", "tensor(", "list("];
    let arguments = calls.iter().find_map(|call| text.strip_prefix(call))?.strip_suffix(')')?;
    Some(&arguments[..=arguments.rfind(']')?])
}

/// Whether a program would write it so: a word needs quotes.
fn is_literal(item: &ListItem) -> bool {
    match item {
        ListItem::Bare(text) => {
            matches!(*text, "True" | "False" | "true" | "false" | CUT_MARK)
                || text.parse::<f64>().is_ok()
        }
        _ => true,
    }
}

fn spaced_items(mut rest: &str) -> Option<Vec<ListItem<'_>>> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = next_item(rest, |byte| byte == b',' || byte.is_ascii_whitespace())?;
        let is_separated = after.bytes().next().is_none_or(|byte| byte.is_ascii_whitespace());
        if !is_separated || !is_literal(&item) {
            return None;
        }
        items.push(item);
        rest = after.trim_start();
    }
    Some(items)
}

fn comma_items(mut rest: &str) -> Option<Vec<ListItem<'_>>> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let (item, after) = next_item(rest, |byte| byte == b',')?;
        items.push(item);
        rest = after.trim_start();
        if !rest.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some(items)
}

/// The first item, and what follows it. One without quotes runs up to a byte that `is_end`.
fn next_item(text: &str, is_end: impl Fn(u8) -> bool) -> Option<(ListItem<'_>, &str)> {
    if let Some(argument) = after_numpy_type(text) {
        let (item, after) = plain_item(argument, |byte| byte == b')')?;
        return Some((item, after.strip_prefix(')')?));
    }
    match plain_item(text, is_end)? {
        (ListItem::Bare("np.True_"), after) => Some((ListItem::Bare("True"), after)),
        (ListItem::Bare("np.False_"), after) => Some((ListItem::Bare("False"), after)),
        found => Some(found),
    }
}

/// What follows the `np.int64(` that NumPy 2 prints before a scalar.
fn after_numpy_type(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("np.")?;
    rest.trim_start_matches(|next: char| next.is_ascii_alphanumeric() || next == '_')
        .strip_prefix('(')
}

fn plain_item(text: &str, is_end: impl Fn(u8) -> bool) -> Option<(ListItem<'_>, &str)> {
    match text.as_bytes() {
        [b'\'' | b'"', ..] => return quoted_item(text),
        // Python's bytes, and Python 2's strings.
        [b'b' | b'u', b'\'' | b'"', ..] => return quoted_item(&text[1..]),
        _ => {}
    }
    let (word, after) = text.split_at(text.bytes().position(is_end).unwrap_or(text.len()));
    if word.bytes().any(|byte| matches!(byte, b'[' | b']' | b'{' | b'}' | b':')) {
        return None;
    }
    let item = match word.trim_end() {
        word if is_printed_null(word) => ListItem::Null,
        word => ListItem::Bare(word),
    };
    Some((item, after))
}

/// What programs print for a null.
pub(super) fn is_printed_null(word: &str) -> bool {
    matches!(word, "" | "None" | "nan" | "NaN" | "null" | "NULL" | "<NA>" | "NaT")
}

/// `text` begins with the opening quote.
fn quoted_item(text: &str) -> Option<(ListItem<'_>, &str)> {
    let quote = char::from(text.as_bytes()[0]);
    let mut rest = &text[1..];
    let mut unescaped = String::new();
    loop {
        let (plain, after) = rest.split_at(rest.find([quote, '\\'])?);
        if let Some(after) = after.strip_prefix(quote) {
            let item = if unescaped.is_empty() {
                Cow::Borrowed(plain)
            } else {
                (unescaped + plain).into()
            };
            return Some((ListItem::Quoted(item), after));
        }
        unescaped.push_str(plain);
        let mut escape = after[1..].chars();
        match escaped(&mut escape) {
            Some(character) => {
                unescaped.push(character);
                rest = escape.as_str();
            }
            None => {
                unescaped.push('\\');
                rest = &after[1..];
            }
        }
    }
}

/// The character that a backslash and what follows it stand for, in Python or JSON.
fn escaped(rest: &mut Chars) -> Option<char> {
    match rest.next()? {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'b' => Some('\u{8}'),
        'f' => Some('\u{c}'),
        'x' => char::from_u32(hexadecimal(rest, 2)?),
        'U' => char::from_u32(hexadecimal(rest, 8)?),
        'u' => {
            let first = hexadecimal(rest, 4)?;
            if let Some(character) = char::from_u32(first) {
                return Some(character);
            }
            *rest = rest.as_str().strip_prefix("\\u")?.chars();
            let pair = [first as u16, hexadecimal(rest, 4)? as u16];
            char::decode_utf16(pair).next()?.ok()
        }
        own @ ('\\' | '\'' | '"' | '/') => Some(own),
        _ => None,
    }
}

fn hexadecimal(rest: &mut Chars, digits: usize) -> Option<u32> {
    (0..digits).try_fold(0, |value, _| Some(value << 4 | rest.next()?.to_digit(16)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(text: &str) -> Result<String, ListTextError> {
        let items = parse_list_text(text)?;
        let texts: Vec<_> = items.iter().map(|item| item.text().unwrap_or("<null>")).collect();
        Ok(texts.join("|"))
    }

    #[test]
    fn each_spelling_gives_its_items() {
        for (text, want) in [
            ("[1, 2]", "1|2"),
            (" [1,2,] ", "1|2"),
            ("{1,NULL,\"a b\"}", "1|<null>|a b"),
            ("(1, 2)", "1|2"),
            ("('a',)", "a"),
            ("[ 1  2\n 30]", "1|2|30"),
            ("[1.  2.5 nan]", "1.|2.5|<null>"),
            ("['a, b' 'c'\n 'None']", "a, b|c|None"),
            ("['New York']", "New York"),
            ("[New York]", "New York"),
            ("[7 Eleven, O'Hare]", "7 Eleven|O'Hare"),
            ("[np.int64(1), np.str_('a)'), np.float64(nan), np.True_]", "1|a)|<null>|True"),
            ("array([1, 2], dtype=int32)", "1|2"),
            ("[u'a', None, b'c']", "a|<null>|c"),
            (r#"['it\'s', "\"\\", "\u00e9\ud83d\ude00", 'c:\dir']"#, "it's|\"\\|é😀|c:\\dir"),
            ("['...']", "..."),
        ] {
            assert_eq!(joined(text).as_deref(), Ok(want), "{text}");
        }
        for text in ["[]", "[ ]", "{}", "()", "set()", "array([], dtype=int64)"] {
            assert_eq!(parse_list_text(text), Ok(Vec::new()), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_list() {
        let texts =
            ["", "7", "[", "[[1], [2]]", "{'a': 1}", "(5.00)", "(a, b)", "[a] or [b]", "['a]"];
        for text in texts {
            assert_eq!(joined(text), Err(ListTextError::NotAList), "{text}");
        }
    }

    #[test]
    fn a_list_that_was_cut_short_is_an_error() {
        for text in [
            "[  0   1 ... 998 999]",
            "['a' ... 'z']",
            "array([0, ..., 9], shape=(2000,))",
            "[1, 2...",
        ] {
            assert_eq!(joined(text), Err(ListTextError::CutShort), "{text}");
        }
    }
}
