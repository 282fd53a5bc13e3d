//! Server towers' content and tables' first values, from their files into a server or into a table
//! of outputs.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use xdl_batch::id;
use xdl_checkpoint::Checkpoint;
use xdl_data::{
    Listed, Reading, check_content, content_files, list_files, read_content, without_files,
};
use xdl_kernels::Pool;
use xdl_model_server::{
    Content, Held, ServerTowerOutputs, Supplies, TakeVectors, check_content_checksum,
};
use xdl_spec::Vectors;

use crate::{Error, Network};

impl Network {
    /// Each tower's content in these partitions, and the means to read first values. Towers that read the same share one copy.
    pub fn load_content(&self, pool: &Pool, partitions: Range<usize>) -> Result<Supplies, Error> {
        self.load_content_of(pool, Arc::new(move |_, id| partitions.contains(&id::partition(id))))
    }

    /// The same, of the ids that `wants`. It sees each id of the content once, with the first tower
    /// that reads it.
    pub fn load_content_of(
        &self,
        pool: &Pool,
        wants: Arc<dyn Fn(Option<usize>, u64) -> bool + Send + Sync>,
    ) -> Result<Supplies, Error> {
        let (model, mut all): (_, Vec<Arc<Held>>) = (&*self.model, Vec::new());
        for tower in &model.server_towers {
            if let Some((_, held)) =
                model.server_towers.iter().zip(&all).find(|(other, _)| other.has_content_of(tower))
            {
                all.push(Arc::new(Held::new(
                    held.content.clone(),
                    held.checksum,
                    held.gap.clone(),
                )));
                continue;
            }
            let content = std::sync::Mutex::new(Content::new(
                tower.content.vector.width.expect("it has been compiled"),
            ));
            let loaded = pool.map(content_files(model, &tower.content)?, |path| {
                read_content(
                    model,
                    &tower.content,
                    &path,
                    |id| wants(Some(all.len()), id),
                    |ids, vectors| {
                        Ok::<_, Error>(
                            content
                                .lock()
                                .expect("no panic under the lock")
                                .insert(ids, &vectors)?,
                        )
                    },
                )
            });
            let mut reading = Reading::default();
            for file in loaded {
                reading.add(file?);
            }
            let content = Arc::new(content.into_inner().expect("no panic under the lock"));
            let gap = reading.gap.map(|error| error.to_string());
            all.push(Arc::new(Held::new(content, reading.checksum, gap)));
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
            read(vectors, take).map_err(|error| xdl_model_server::Error::Failed(error.to_string()))
        });
        Ok(Supplies { towers: all, read_vectors })
    }

    /// The files that `--content` names, each with a tower that takes it. A bare name is for the
    /// towers that have its columns, which must have read the same content in training.
    pub(crate) fn added_content(&self, flags: &[String]) -> Result<Vec<(String, Listed)>, Error> {
        let (model, mut all) = (&*self.model, Vec::new());
        for flag in flags {
            let named = model.server_towers.iter().find_map(|tower| {
                Some((tower, flag.strip_prefix(&tower.name)?.strip_prefix('=')?))
            });
            let (towers, files) = named
                .map_or((&model.server_towers[..], &flag[..]), |(tower, files)| {
                    (std::slice::from_ref(tower), files)
                });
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
                        "{file} has the columns of both `{a}` and `{b}`\n  help: name its tower, as in --content {a}={files}"
                    )));
                }
                all.extend(fitting.into_iter().map(|tower| (tower.name.clone(), path.clone())));
            }
        }
        Ok(all)
    }

    /// Each tower's table, and its outputs: those that an export has stored or else those for the
    /// model's own content, which must be what it was trained on, and then those for its files among `more`.
    pub(crate) fn tower_outputs(
        &self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        more: &[(String, Listed)],
    ) -> Result<Vec<(usize, ServerTowerOutputs)>, Error> {
        let (model, mut all) = (&*self.model, Vec::new());
        for (table, tower) in model
            .tables
            .iter()
            .enumerate()
            .filter_map(|(at, table)| Some((at, &model.server_towers[table.tower?])))
        {
            let mut outputs =
                ServerTowerOutputs::new(pool, model, &self.graph.server_towers, table, checkpoint)?;
            let added: Vec<_> = more
                .iter()
                .filter(|(name, _)| *name == tower.name)
                .map(|(_, path)| path.clone())
                .collect();
            let mut read = |files: &[Listed]| {
                let mut seen = HashSet::new();
                let mut reading = Reading::default();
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
            all.push((table, outputs));
        }
        Ok(all)
    }
}
