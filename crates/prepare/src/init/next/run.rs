//! `xdl init --next` from start to end, and what it makes of the flags.

use xdl_data::{Columns, Form};
use xdl_spec::{CONTINUES_COLUMN, HISTORY_PREFIX};

use super::history::{find_history, find_times, find_user};
use super::item_features::{ItemFeatures, ItemTable, Sampled};
use super::measure::survey;
use super::recipe::choose;
use super::source::Source;
use super::write::Analysis;
use crate::Error;
use crate::error::find_column;
use crate::init::options::{Arch, Init};
use crate::init::profile::{Profile, column_names};
use crate::init::roles::Choices;
use crate::next_item_rows::TARGET_COLUMN;
use crate::sample::sample;

/// Of histories that `xdl sequences` has not cut into windows, the model reads this much.
const LONGEST_HISTORY: usize = 200;

fn find_item<'a>(name: &str, profiles: &'a [Profile]) -> Result<&'a Profile, Error> {
    let item = profiles.iter().find(|own| own.name == name);
    item.filter(|own| own.form == Form::Single && own.ids.is_some()).ok_or_else(|| {
        Error::usage(
            format!("--next: column \"{name}\" does not hold one id in each row"),
            "name the column of items, which holds integers or strings",
        )
    })
}

/// Fails if the model goes against `--keep` or `--drop`.
fn check_choices(choices: &Choices, analysis: &Analysis) -> Result<(), Error> {
    let mut needed = vec![&analysis.item.name, &analysis.history.name];
    needed.extend(analysis.source.weight_column());
    if let Some(name) = choices.drop.iter().find(|name| needed.contains(name)) {
        return Err(Error::usage(
            format!("--drop: the model needs \"{name}\""),
            "leave the flag out",
        ));
    }
    let mut used = vec![analysis.item.name.as_str()];
    used.extend(analysis.features.used.iter().map(|input| input.column.as_str()));
    used.push(&analysis.history.name);
    used.extend(analysis.times.map(|times| times.name.as_str()));
    let is_used = |name: &&String| {
        used.contains(&name.as_str()) || used.contains(&&*format!("{HISTORY_PREFIX}{name}"))
    };
    let Some(name) = choices.keep.iter().find(|name| !is_used(name)) else { return Ok(()) };
    let reason = analysis.features.left_out.iter().find(|(column, _)| column == name);
    Err(Error::usage(
        format!(
            "--keep: the model cannot use \"{name}\"{}",
            reason.map(|(_, why)| format!(": {why}")).unwrap_or_default()
        ),
        "it reads an item's columns, from --join or from --columns of `xdl sequences`, and with --arch hstu the history of the time",
    ))
}

/// `wanted` is the column that `--next` names.
pub fn model_file(init: &Init, wanted: &str) -> Result<String, Error> {
    let source = Source::find(init)?;
    let mut reader = Columns::all(&source.files)?;
    let mut names = column_names(&reader.schema);
    let rows = sample(&mut reader)?;
    let mut profiles = Profile::all(&rows, &names, "", &reader.in_some_files);
    let wanted = find_column(&names, wanted, "--next")?.clone();
    for item in profiles.iter_mut().filter(|own| own.name == wanted) {
        item.take_as_ids(&rows);
    }
    let item = find_item(&wanted, &profiles)?;
    let history = find_history(item, &profiles, &init.data)?;
    let table = ItemTable::open(&init.join, &rows, &item.name)?;
    names.extend(table.iter().flat_map(|table| &table.profiles).map(|own| own.name.clone()));
    let choices = Choices::new(&names, init)?;

    let times = find_times(history, &profiles, source.time());
    let clock = times.and_then(|times| times.name.strip_prefix(HISTORY_PREFIX));
    let is_dropped = |times: &Profile| {
        choices.drop.iter().any(|name| times.name == *name || clock == Some(name))
    };
    let times = times.filter(|times| !is_dropped(times));
    let mut taken = vec![item.name.as_str(), &history.name, CONTINUES_COLUMN, TARGET_COLUMN];
    taken.extend(clock);
    let known = [source.user(), source.time(), source.weight_column()];
    taken.extend(known.into_iter().flatten().map(String::as_str));
    let others: Vec<_> = profiles.iter().filter(|own| !taken.contains(&&*own.name)).collect();
    let sampled = Sampled { rows: &rows, profiles: &profiles, history };
    let features = ItemFeatures::new(&sampled, &others, table.as_ref(), &choices)?;

    let most_length = source.made.as_ref().map(|made| made.max_length);
    let user = source.user().or(find_user(item, &profiles));
    let survey = survey(&source, user, item, history, most_length.unwrap_or(LONGEST_HISTORY))?;
    let recipe = choose(&survey.measurements, init.arch, times.is_some());
    let analysis = Analysis {
        source: &source,
        names: &names,
        item,
        history,
        times: times.filter(|_| recipe.arch == Arch::Hstu),
        max_length: most_length.unwrap_or(survey.measurements.longest.max(1)),
        table: table.as_ref(),
        features,
        survey,
        recipe,
    };
    check_choices(&choices, &analysis)?;
    analysis.model_file()
}
