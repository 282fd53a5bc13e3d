//! Values as a model file or a command spells them.

/// JSON's strings are TOML's too, and never span lines.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub(super) fn list(texts: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = texts.iter().map(|text| quoted(text.as_ref())).collect();
    format!("[{}]", items.join(", "))
}

/// A word as a shell takes it.
pub(super) fn in_shell(word: &str) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "_-./:=,@".contains(letter);
    if word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Rounds a number to so many significant digits.
pub(super) fn rounded(number: f64, digits: usize) -> f64 {
    format!("{number:.0$e}", digits - 1).parse().expect("a float's own spelling")
}

/// Spells a number in as few characters as read well.
pub(super) fn number(value: f64) -> String {
    if value == 0.0 || (1e-3..1e15).contains(&value.abs()) {
        (value + 0.0).to_string()
    } else {
        format!("{value:e}")
    }
}

/// A positive number to two digits.
pub(super) fn short(value: f64) -> String {
    number(rounded(value.max(1e-30), 2))
}

pub(super) fn numbers(values: &[f64]) -> String {
    let items: Vec<_> = values.iter().map(|&value| number(value)).collect();
    format!("[{}]", items.join(", "))
}

/// A line with an inline table.
pub(super) fn entry(name: &str, keys: &[String]) -> String {
    if keys.is_empty() {
        format!("{name} = {{}}")
    } else {
        format!("{name} = {{ {} }}", keys.join(", "))
    }
}

/// Headings with their lines. One that has none is left out.
pub(super) fn sections(sections: &[(String, Vec<String>)]) -> String {
    let filled = sections.iter().filter(|(_, lines)| !lines.is_empty());
    let texts: Vec<_> =
        filled.map(|(head, lines)| format!("{head}\n{}", lines.join("\n"))).collect();
    texts.join("\n\n")
}
