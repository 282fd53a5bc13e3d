//! Server towers' content, from its files into a server or into a table of outputs.

use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use xdl_batch::id;
use xdl_checkpoint::Checkpoint;
use xdl_data::{check_content, content_files, read_content};
use xdl_kernels::Pool;
use xdl_shard::{Content, Held, Outputs};

use crate::{Error, Network};

impl Network {
    /// Each tower's content in these partitions. Towers that read the same share one copy.
    pub fn load_content(
        &self,
        pool: &Pool,
        partitions: Range<usize>,
    ) -> Result<Vec<Arc<Held>>, Error> {
        let (model, mut all): (_, Vec<Arc<Held>>) = (&*self.model, Vec::new());
        for tower in &model.server_towers {
            if let Some((_, held)) =
                model.server_towers.iter().zip(&all).find(|(other, _)| other.has_content_of(tower))
            {
                all.push(Arc::new(Held::new(held.content.clone())));
                continue;
            }
            let content = std::sync::Mutex::new(Content::new(
                tower.vector.width.expect("it has been compiled"),
            ));
            let loaded = pool.map(content_files(model, tower)?, |path| {
                read_content(
                    model,
                    tower,
                    &path,
                    |id| partitions.contains(&id::partition(id)),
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
            loaded.into_iter().collect::<Result<(), _>>()?;
            all.push(Arc::new(Held::new(Arc::new(
                content.into_inner().expect("no panic under the lock"),
            ))));
        }
        Ok(all)
    }

    /// Each tower's table, and its outputs: those that an export has stored or else those for the
    /// model's own content, and then those for each of `more` that has the tower's columns.
    pub(crate) fn tower_outputs(
        &self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        more: &[PathBuf],
    ) -> Result<Vec<(usize, Outputs)>, Error> {
        let (model, mut all) = (&*self.model, Vec::new());
        for path in more {
            let mut checks =
                model.server_towers.iter().map(|tower| check_content(model, tower, path));
            let none = || {
                Error::Usage(
                    "--content is for a model with server towers\n  help: leave it out".into(),
                )
            };
            let first = checks.next().ok_or_else(none)?;
            first
                .or_else(|error| checks.find(Result::is_ok).unwrap_or(Err(error)))
                .map_err(Error::Data)?;
        }
        for (table, tower) in model
            .tables
            .iter()
            .enumerate()
            .filter_map(|(at, table)| Some((at, &model.server_towers[table.tower?])))
        {
            let mut outputs = Outputs::new(model, &self.graph, table, checkpoint)?;
            let own = if checkpoint.manifest.export.is_some() {
                Vec::new()
            } else {
                content_files(model, tower)?
            };
            let added: Vec<_> = more
                .iter()
                .filter(|path| check_content(model, tower, path).is_ok())
                .cloned()
                .collect();
            for files in [own, added] {
                let mut seen = HashSet::new();
                for path in files {
                    read_content(
                        model,
                        tower,
                        &path,
                        |_| true,
                        |ids, vectors| {
                            outputs.add(pool, ids, vectors)?;
                            Ok::<_, Error>(ids.iter().position(|&id| !seen.insert(id)))
                        },
                    )?;
                }
            }
            all.push((table, outputs));
        }
        Ok(all)
    }
}
