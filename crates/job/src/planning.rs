//! Makes a job of a model file: looks at the data, completes the model from it, and plans its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use xdl_backend::trace_modules;
use xdl_checkpoint::{Checkpoint, FeatureStats, Portion, SideTableCopies};
use xdl_data::{
    DeltaTable, JoinCounts, Plan, Purpose, Survey, TableSources, choose_lookup_columns,
    infer_classes, infer_content_widths, infer_from_side_tables, infer_list_forms, infer_positions,
    infer_time_scales,
};
use xdl_inference::{Network, report_lookups};
use xdl_kernels::Pool;
use xdl_spec::{Lookup, Model};

use crate::catalogue::new_catalogue;
use crate::error::Error;
use crate::job::Job;
use crate::run_tables::LoadedTables;
use crate::side_tables::{KeptTables, check_scoring_tables, find_sources, only};
use crate::source::{SourceSample, source_of};
use crate::split::{hold_out, list_eval, plan_test, remove_eval_copies, remove_left_out};

impl Job {
    /// The job of a new run. [`Job::with_origin`] adds what a warm start keeps.
    pub fn new(model: Model, pool: &Pool) -> Result<Job, Error> {
        Job::plan(model, pool, &[], None, None, &[])
    }

    /// Each Delta table is read at the version that it has among `pinned`. `resumed` is the model
    /// of the run that goes on, `kept` are its side tables, and `left_out` is what it must not learn.
    pub(crate) fn plan(
        mut model: Model,
        pool: &Pool,
        pinned: &[Arc<DeltaTable>],
        resumed: Option<&Model>,
        kept: Option<KeptTables>,
        left_out: &[Portion],
    ) -> Result<Job, Error> {
        let source = source_of(&model);
        let mut sample = source.sample(&model, pinned)?;
        let eval_files = list_eval(&model, &mut sample, pinned)?;
        choose_lookup_columns(&mut model, sample.rows(), resumed)?;
        let side_tables = find_sources(&model, kept)?;
        complete_from_data(&mut model, &sample, &side_tables, resumed)?;
        trace_modules(&mut model)?;
        let for_training = only(&side_tables, &model, false);
        let network = Network::compile(model)?.with_side_tables(&for_training);
        let model = &*network.model;
        if resumed.is_none() || model.data.follow {
            check_scoring_tables(model, &side_tables, sample.rows())?;
        }

        let purpose = if model.data.holdout.is_some() { Purpose::Evaluate } else { Purpose::Train };
        let encoder = Arc::into_inner(network.encoder(purpose)).expect("just made");
        let encoder = encoder.for_training_files();
        encoder.load_side_tables()?;
        let mut train = sample.plan(pool, &encoder)?;
        if source.has_fixed_rows() {
            remove_left_out(model, &mut train, left_out)?;
        }
        let mut eval = None;
        if !eval_files.is_empty() {
            let plan = network.plan(pool, &eval_files, Purpose::Evaluate)?;
            remove_eval_copies(model, &mut train, &plan)?;
            eval = Some(plan);
        }
        let test = plan_test(&network, pool, &mut train, eval.as_mut())?;
        if source.has_fixed_rows() {
            train.detect_sorting(pool, &encoder);
        }
        if let Some(share) = model.data.holdout {
            eval = Some(hold_out(model, &mut train, share)?);
        }
        if let SourceSample::Files(_) = sample {
            refuse_empty(model, "data.train", Some(&train))?;
        }
        refuse_empty(model, "data.eval", eval.as_ref())?;
        refuse_empty(model, "data.test", test.as_ref())?;

        let encoder = encoder.with_joins(Arc::new(network.joins.with_new_counts()));
        let survey = sample.survey(&train, &encoder)?;
        let features = feature_stats(model, &survey);
        report_lookups(&encoder.joins, "a sample of the training rows");
        let share_of = |(lookup, counts): (&Lookup, JoinCounts)| {
            Some((lookup.name.clone(), counts.absent_share()?))
        };
        let absent_shares = encoder.joins.counts().filter_map(share_of).collect();
        let train = Arc::new(train);
        let catalogue = new_catalogue(model, &train, source.has_fixed_rows(), None);
        let job = Job {
            network: network.with_catalogue(catalogue),
            source,
            train,
            eval: eval.map(Arc::new),
            test: test.map(Arc::new),
            origin: None,
            features,
            new_id_shares: survey.new_id_shares(),
            side_tables,
            absent_shares,
            stored_tables: SideTableCopies::new(),
            stored_catalogue: None,
            loaded_tables: LoadedTables::default(),
        };
        Ok(job.with_plan_spellings())
    }
}

/// Gives the model the widths, the forms of lists and the classes that its file leaves to the data.
fn complete_from_data(
    model: &mut Model,
    sample: &SourceSample,
    side_tables: &TableSources,
    resumed: Option<&Model>,
) -> Result<(), Error> {
    let earlier = resumed.cloned().or_else(|| origin_model(model));
    infer_list_forms(model, sample.rows(), earlier.as_ref());
    infer_from_side_tables(model, side_tables, earlier.as_ref())?;
    infer_time_scales(model, sample.rows(), side_tables)?;
    sample.infer_dense_widths(model)?;
    infer_content_widths(model)?;
    infer_positions(model, sample.rows(), resumed)?;
    Ok(infer_classes(model, sample.rows(), resumed)?)
}

/// The model of `train.init_from`. What is wrong with that is reported when its weights are sought.
fn origin_model(model: &Model) -> Option<Model> {
    let path = model.train.init_from.as_ref()?;
    let checkpoint = Checkpoint::load(path.as_ref(), Ok, Error::is_damage).ok()?;
    Network::stored_model(&checkpoint).ok()
}

fn refuse_empty(model: &Model, key: &str, plan: Option<&Plan>) -> Result<(), Error> {
    if plan.is_some_and(|plan| plan.rows() == 0) {
        let error =
            model.error(key, "the files hold no rows").help("check the job that wrote them");
        return Err(Error::Other(error.to_string()));
    }
    Ok(())
}

fn feature_stats(model: &Model, survey: &Survey) -> BTreeMap<String, FeatureStats> {
    let sparse_names = model.sparse.iter().map(|feature| &feature.name);
    let names = sparse_names.chain(model.dense.iter().map(|feature| &feature.name));
    let mut features = BTreeMap::new();
    for (name, &[nulls, values]) in names.zip(&survey.counts) {
        let mut stats = FeatureStats::default();
        stats.null_share = nulls as f64 / survey.rows as f64;
        stats.mean_length = values as f64 / survey.rows as f64;
        features.insert(name.clone(), stats);
    }
    for (feature, &defaults) in model.dense.iter().zip(&survey.defaults) {
        let stats = features.entry(feature.name.clone()).or_default();
        stats.default_share = Some(defaults as f64 / survey.rows as f64);
    }
    features
}
