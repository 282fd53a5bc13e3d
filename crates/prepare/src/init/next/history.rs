//! The columns with the earlier items, and with their times.

use ahash::AHashSet;
use xdl_data::Form;
use xdl_spec::HISTORY_PREFIX;

use crate::Error;
use crate::init::clock::clocks;
use crate::init::profile::Profile;
use crate::init::text::in_shell;
use crate::init::words::{HISTORIES, USERS};

/// The column that `xdl sequences` would call the history of `name`.
pub(super) fn history_of<'a>(name: &str, profiles: &'a [Profile]) -> Option<&'a Profile> {
    profiles.iter().find(|own| own.name.strip_prefix(HISTORY_PREFIX) == Some(name))
}

/// Of the lists that are named like a history or like the item, the one that holds most items.
fn by_overlap<'a>(item: &Profile, profiles: &'a [Profile]) -> Option<&'a Profile> {
    let items: AHashSet<_> = item.ids.iter().flatten().flatten().collect();
    let share = |list: &Profile| {
        let ids = list.ids.iter().flatten().flatten();
        ids.filter(|id| items.contains(id)).count() as f64 / list.present.max(1) as f64
    };
    let is_of_another = |list: &Profile| {
        let rest = list.name.strip_prefix(HISTORY_PREFIX);
        profiles.iter().any(|own| rest == Some(&own.name))
    };
    let is_named = |list: &Profile| list.says(HISTORIES) || list.name.contains(&item.name);
    let lists = profiles.iter().filter(|own| own.form == Form::List && own.flaw.is_none());
    let lists = lists.filter(|list| is_named(list) && !is_of_another(list));
    let shares = lists.map(|list| (share(list), list)).filter(|(share, _)| *share >= 0.5);
    shares.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, list)| list)
}

/// The column that names the users, by its own name.
pub(super) fn find_user<'a>(item: &Profile, profiles: &'a [Profile]) -> Option<&'a String> {
    let others = profiles.iter().filter(|own| own.name != item.name && own.form == Form::Single);
    let users = others.filter(|own| own.says(USERS) && own.ids.is_some());
    users.max_by_key(|own| own.distinct).map(|own| &own.name)
}

fn no_history(item: &Profile, profiles: &[Profile], data: &[String]) -> Error {
    let others: Vec<_> = profiles.iter().filter(|own| own.name != item.name).collect();
    let user = find_user(item, profiles).map_or("USER", String::as_str);
    let times = clocks(&others, None);
    let time = times.first().map_or("TIME", |own| &own.name);
    let [user, time, name] = [user, time, &item.name].map(in_shell);
    let log: Vec<_> = data.iter().map(|path| in_shell(path)).collect();
    Error::usage(
        format!("--next: the data has no history of \"{}\"", item.name),
        format!(
            "run `xdl sequences {} --by {user} --time {time} --columns {name} --leave-last-out --output sequences` on the log, and then `xdl init sequences --next {name}`",
            log.join(" ")
        ),
    )
}

/// The history of the `item`. `data` has the paths that the user gave.
pub(super) fn find_history<'a>(
    item: &Profile,
    profiles: &'a [Profile],
    data: &[String],
) -> Result<&'a Profile, Error> {
    let history = history_of(&item.name, profiles).or_else(|| by_overlap(item, profiles));
    let history = history.ok_or_else(|| no_history(item, profiles, data))?;
    if history.present == 0 {
        return Err(Error::input(
            format!("--next: \"{}\" is empty, so no item follows another", history.name),
            "give it a log in which users have several events before those that are held out",
        ));
    }
    if history.form != Form::List || history.ids.is_none() {
        return Err(Error::input(
            format!("--next: \"{}\" does not hold lists of ids", history.name),
            "write it as lists of integers or strings, oldest first",
        ));
    }
    Ok(history)
}

/// The times of the `history`'s events. `known` is the column that `xdl sequences` was given.
pub(super) fn find_times<'a>(
    history: &Profile,
    profiles: &'a [Profile],
    known: Option<&String>,
) -> Option<&'a Profile> {
    let clocks = clocks(&Vec::from_iter(profiles), known.map(String::as_str));
    let mut lists = clocks.iter().filter_map(|clock| history_of(&clock.name, profiles));
    lists.find(|own| own.form == Form::List && own.spans == history.spans)
}
