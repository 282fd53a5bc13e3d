//! The model file's features, layers and tasks as a drawing, from left to right.

use maud::{Markup, html};
use toml::{Table, Value};

/// A box's width and height, and the distances from one box to the next.
const BOX: [usize; 2] = [168, 38];
const PITCH: [usize; 2] = [232, 48];
/// An arrow that passes a column gets a lane of this height there.
const LANE: usize = 12;
const MOST_CHARACTERS: usize = 24;
/// Of more features, the last box stands for the rest.
const MOST_FEATURES: usize = 40;
/// The keys that name what a layer or a task reads.
const WIRING: [&str; 10] = [
    "inputs",
    "fields",
    "query",
    "keys",
    "left",
    "right",
    "context",
    "times",
    "input",
    "candidate",
];

struct Node {
    section: &'static str,
    name: String,
    caption: String,
    reads: Vec<String>,
    column: usize,
}

fn words(value: Option<&Value>) -> Vec<String> {
    let items = value.map_or(&[][..], |value| {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect()
}

fn node(section: &'static str, name: &str, entry: &Value) -> Node {
    let own = |key: &str| words(entry.get(key)).join(" ");
    let units =
        ["units", "output_units"].map(|key| words(entry.get(key))).concat().join("\u{2013}");
    let caption = match section {
        "sparse" if entry.get("share").is_some() => format!("shares {}", own("share")),
        "sparse" if entry.get("server_tower").is_some() => format!("tower {}", own("server_tower")),
        "sparse" => format!("{} dim {}", own("columns"), own("dim")),
        "dense" => format!("{} dense", own("columns")),
        "layers" => format!("{} {units}", own("type")),
        _ => format!("{} on {}{}", own("loss"), own("label"), own("candidate_id")),
    };
    let reads = WIRING.iter().flat_map(|key| words(entry.get(key))).collect();
    Node { section, name: name.into(), caption: caption.trim().into(), reads, column: 0 }
}

fn shortened(text: &str) -> String {
    if text.chars().count() <= MOST_CHARACTERS {
        return text.into();
    }
    let start: String = text.chars().take(MOST_CHARACTERS - 1).collect();
    format!("{start}\u{2026}")
}

/// From which node to which. A group's member or a layer's gate stands for its entry.
fn edges(nodes: &[Node]) -> Vec<[usize; 2]> {
    let find = |name: &str| {
        let mut prefixes = std::iter::successors(Some(name), |name| Some(name.rsplit_once('.')?.0));
        prefixes.find_map(|name| {
            nodes.iter().position(|node| node.section != "tasks" && node.name == name)
        })
    };
    let all = nodes
        .iter()
        .enumerate()
        .flat_map(|(to, node)| node.reads.iter().filter_map(move |name| Some([find(name)?, to])));
    let mut edges: Vec<_> = all.collect();
    edges.sort_unstable();
    edges.dedup();
    edges
}

pub(crate) fn draw(model: &Table) -> Markup {
    let entries = |section| {
        model
            .get(section)
            .and_then(Value::as_table)
            .into_iter()
            .flatten()
            .map(move |(name, entry)| node(section, name, entry))
    };
    let mut nodes: Vec<_> = entries("sparse").chain(entries("dense")).collect();
    if nodes.len() > MOST_FEATURES {
        let name = format!("and {} more", nodes.len() - MOST_FEATURES);
        nodes.truncate(MOST_FEATURES);
        nodes.push(Node {
            section: "dense",
            name,
            caption: String::new(),
            reads: Vec::new(),
            column: 0,
        });
    }
    nodes.extend(entries("layers").chain(entries("tasks")).map(|node| Node { column: 1, ..node }));
    let edges = edges(&nodes);
    for _ in 0..nodes.len() {
        for &[from, to] in &edges {
            nodes[to].column = nodes[to].column.max(nodes[from].column + 1);
        }
    }

    // Each column holds its own nodes and the lanes of earlier ones, ordered by where they come from.
    let columns = 1 + nodes.iter().map(|node| node.column).max().unwrap_or(0);
    let mut middles = vec![vec![0; nodes.len()]; columns];
    let mut heights = Vec::new();
    for column in 0..columns {
        let passes = |at: usize| {
            nodes[at].column < column
                && edges.iter().any(|&[from, to]| from == at && nodes[to].column > column)
        };
        let mut occupants: Vec<_> =
            (0..nodes.len()).filter(|&at| nodes[at].column == column || passes(at)).collect();
        occupants.sort_by_cached_key(|&at| {
            let sources = edges.iter().filter(|[_, to]| *to == at).map(|[from, _]| *from);
            let sources: Vec<_> =
                if nodes[at].column < column { vec![at] } else { sources.collect() };
            sources.iter().map(|&from| middles[column - 1][from]).sum::<usize>()
                / sources.len().max(1)
        });
        let mut height = 0;
        for at in occupants {
            let own = if nodes[at].column == column { PITCH[1] } else { LANE };
            middles[column][at] = height + own / 2;
            height += own;
        }
        heights.push(height);
    }
    let width = (columns - 1) * PITCH[0] + BOX[0] + 2;
    let height = heights.iter().copied().max().unwrap_or(0);
    let y = |column: usize, at: usize| middles[column][at] + (height - heights[column]) / 2;
    let path = |[from, to]: [usize; 2]| {
        let first = nodes[from].column;
        let last = nodes[to].column;
        let hops = (first + 1..=last).map(|column| {
            let x = column * PITCH[0];
            let start = y(column - 1, from);
            let end = y(column, if column == last { to } else { from });
            let bend = x - (PITCH[0] - BOX[0]) / 2;
            format!(
                "C{bend},{start} {bend},{end} {x},{end} h{}",
                if column == last { 0 } else { BOX[0] }
            )
        });
        format!("M{},{} {}", first * PITCH[0] + BOX[0], y(first, from), hops.collect::<String>())
    };
    html! {
        svg.graph viewBox={ "-1 0 " (width) " " (height) } style={ "max-width:" (width) "px;min-width:" (width * 2 / 3) "px" } role="img" aria-label="The model's graph" {
            @for &edge in &edges { path d=(path(edge)) {} }
            @for (at, node) in nodes.iter().enumerate() {
                g class=(node.section) transform={ "translate(" (node.column * PITCH[0]) " " (y(node.column, at) - BOX[1] / 2) ")" } {
                    title { (node.name) ": " (node.caption) }
                    rect width=(BOX[0]) height=(BOX[1]) rx="7" {}
                    text.name x="10" y="16" { (shortened(&node.name)) }
                    text x="10" y="30" { (shortened(&node.caption)) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_that_a_shipped_layer_reads_gets_an_arrow() {
        let mut arrows = 0;
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../models")).unwrap()
        {
            let path = file.unwrap().path();
            if path.extension().is_none_or(|extension| extension != "toml") {
                continue;
            }
            let model: Table = std::fs::read_to_string(&path).unwrap().parse().unwrap();
            let is_named = |word: &String| {
                let sections = ["sparse", "dense", "layers"].map(|section| model.get(section));
                sections.into_iter().flatten().any(|entries| entries.get(word).is_some())
            };
            for (name, layer) in model["layers"].as_table().unwrap() {
                let reads = node("layers", name, layer).reads;
                let settings = layer.as_table().unwrap().iter().filter(|(key, _)| *key != "type");
                for read in settings.flat_map(|(_, value)| words(Some(value))).filter(is_named) {
                    assert!(reads.contains(&read), "{}: {name} reads {read}", path.display());
                    arrows += 1;
                }
            }
        }
        assert!(arrows > 100);
    }
}
