//! Side inputs: server towers' content and tables' pretrained vectors, from their files into a
//! server or into a table of outputs.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use xdl_batch::id;
use xdl_checkpoint::Checkpoint;
use xdl_data::{
    ContentSummary, ListedFile, check_content, content_files, list_files, read_content,
    without_files,
};
use xdl_kernels::Pool;
use xdl_spec::{Model, ServerTower, Vectors};
use xdl_weights::{Content, LoadedContent, SideInputs, TakeVectors, check_content_checksum};

use crate::server_tower_outputs::ServerTowerOutputs;
use crate::{Error, Network};

/// A file that `--content` names, with a server tower that takes it.
pub(crate) struct AddedContent {
    tower: String,
    file: ListedFile,
}

/// Reads a server tower's content for the ids that `wants`.
fn load_content(
    model: &Model,
    tower: &ServerTower,
    pool: &Pool,
    wants: impl Fn(u64) -> bool + Sync,
) -> Result<LoadedContent, Error> {
    let width = tower.content.vector.width.expect("it has been compiled");
    let content = Mutex::new(Content::new(width));
    let files = pool.map(content_files(model, &tower.content)?, |path| {
        let insert = |ids: &[u64], vectors: Vec<f32>| {
            let mut content = content.lock().expect("no panic under the lock");
            content.insert(ids, &vectors).map_err(Error::from)
        };
        read_content(model, &tower.content, &path, &wants, insert)
    });
    let mut reading = ContentSummary::default();
    for file in files {
        reading.add(file?);
    }
    let content = Arc::new(content.into_inner().expect("no panic under the lock"));
    let gap = reading.gap.map(|error| error.to_string());
    Ok(LoadedContent::new(content, reading.checksum, gap))
}

impl Network {
    /// Loads each server tower's content in these partitions, with the means to read pretrained
    /// vectors. Towers that read the same content share one copy.
    pub fn load_side_inputs(
        &self,
        pool: &Pool,
        partitions: Range<usize>,
    ) -> Result<SideInputs, Error> {
        let wants = move |_, id| partitions.contains(&id::partition(id));
        self.load_side_inputs_of(pool, Arc::new(wants))
    }

    /// Loads the side inputs of the ids that `wants`. That function sees each id of the content
    /// once, with the first tower that reads it.
    pub fn load_side_inputs_of(
        &self,
        pool: &Pool,
        wants: Arc<dyn Fn(Option<usize>, u64) -> bool + Send + Sync>,
    ) -> Result<SideInputs, Error> {
        let specs = &self.model.server_towers;
        let mut towers: Vec<Arc<LoadedContent>> = Vec::new();
        for (place, tower) in specs.iter().enumerate() {
            let loaded = match specs[..place].iter().position(|other| other.has_content_of(tower)) {
                Some(earlier) => {
                    let same = &towers[earlier];
                    LoadedContent::new(same.content.clone(), same.checksum, same.gap.clone())
                }
                None => load_content(&self.model, tower, pool, |id| wants(Some(place), id))?,
            };
            towers.push(Arc::new(loaded));
        }
        let model = self.model.clone();
        let read = move |vectors: &Vectors, take: &mut TakeVectors| {
            for path in content_files(&model, vectors)? {
                let visit = |ids: &[u64], numbers| Ok::<_, Error>(take(ids, numbers)?);
                read_content(&model, vectors, &path, |id| wants(None, id), visit)?.whole()?;
            }
            Ok::<_, Error>(())
        };
        let read_vectors = Box::new(move |vectors: &Vectors, take: &mut TakeVectors| {
            read(vectors, take).map_err(|error| xdl_weights::Error::Failed(error.to_string()))
        });
        Ok(SideInputs { towers, read_vectors })
    }

    /// The files that `--content` names, each with a tower that takes it. A bare name is for the
    /// towers that have its columns, which must have read the same content in training.
    pub(crate) fn added_content(&self, flags: &[String]) -> Result<Vec<AddedContent>, Error> {
        let model = &*self.model;
        let mut all = Vec::new();
        for flag in flags {
            let mut towers = &model.server_towers[..];
            let mut files = flag.as_str();
            for tower in &model.server_towers {
                let rest = flag.strip_prefix(&tower.name);
                if let Some(named) = rest.and_then(|rest| rest.strip_prefix('=')) {
                    towers = std::slice::from_ref(tower);
                    files = named;
                    break;
                }
            }
            let first = towers.first().ok_or_else(|| {
                Error::Usage(
                    "--content is for a model with server towers\n  help: leave it out".into(),
                )
            })?;
            for path in list_files(&[files.to_owned()])? {
                let fitting: Vec<_> = towers
                    .iter()
                    .filter(|tower| check_content(model, &tower.content, &path).is_ok())
                    .collect();
                if fitting.is_empty() {
                    check_content(model, &first.content, &path).map_err(Error::Data)?;
                } else if let Some(other) =
                    fitting.iter().find(|tower| !tower.has_content_of(fitting[0]))
                {
                    let file = path.path.display();
                    let [a, b] = [&fitting[0].name, &other.name];
                    return Err(Error::Usage(format!(
                        "{file} has the columns of both `{a}` and `{b}`\n  help: name its server tower, as in --content {a}={files}"
                    )));
                }
                for tower in fitting {
                    all.push(AddedContent { tower: tower.name.clone(), file: path.clone() });
                }
            }
        }
        Ok(all)
    }

    /// Each server tower's outputs. First come those that an export has stored, or else those for
    /// the model's own content, which must be what it was trained on. Then come those for `more`.
    pub(crate) fn tower_outputs(
        &self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        more: &[AddedContent],
    ) -> Result<Vec<ServerTowerOutputs>, Error> {
        let model = &*self.model;
        let mut all = Vec::new();
        for (place, table) in model.tables.iter().enumerate() {
            let Some(tower) = table.tower else { continue };
            let tower = &model.server_towers[tower];
            let mut outputs =
                ServerTowerOutputs::new(pool, model, &self.graph.server_towers, place, checkpoint)?;
            let added = more.iter().filter(|added| added.tower == tower.name);
            let added: Vec<ListedFile> = added.map(|added| added.file.clone()).collect();
            let mut read = |files: &[ListedFile]| {
                let mut seen = HashSet::new();
                let mut reading = ContentSummary::default();
                for path in files {
                    let visit = |ids: &[u64], vectors| {
                        outputs.add(pool, ids, vectors)?;
                        Ok::<_, Error>(ids.iter().position(|&id| !seen.insert(id)))
                    };
                    reading.add(read_content(model, &tower.content, path, |_| true, visit)?);
                }
                Ok::<_, Error>(reading)
            };
            if checkpoint.manifest.export.is_none() {
                let own = content_files(model, &tower.content)?;
                // Whoever names the model's own files means them as they are now.
                if !without_files(&own, &added).is_empty() {
                    check_content_checksum(checkpoint, tower, read(&own)?.checksum)?;
                }
            }
            read(&added)?.whole()?;
            all.push(outputs);
        }
        Ok(all)
    }
}
