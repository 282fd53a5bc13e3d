//! The recommender that is being served: one version of each of its one or two models.

use std::sync::{Arc, Mutex, PoisonError, RwLock};

use xdl_data::{ColumnType, Form, Input, ValueType};
use xdl_inference::{Error, Offer, RankOptions, Recommender, SearchMode, Stage};

use crate::refusal::Refusal;
use crate::signature::Signature;

/// The key of the items that a request, or one of its rows, leaves out.
pub(super) const EXCLUDE: &str = "exclude";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// `--checkpoint`.
    Main,
    /// `--rank`.
    Ranking,
}

impl Role {
    /// What the log says that the server does with such a model.
    pub fn verb(self) -> &'static str {
        match self {
            Role::Main => "serving",
            Role::Ranking => "ranking with",
        }
    }
}

pub(crate) struct RecommenderVersion {
    pub recommender: Recommender,
    /// Every input may be left out, and decoding notes the rows that do.
    pub signature: Signature,
}

impl RecommenderVersion {
    fn new(recommender: Recommender) -> RecommenderVersion {
        let predictor = &recommender.retrieval().predictor;
        let item_column = recommender.offer().item_column();
        let item = predictor.inputs.iter().find(|input| input.name == item_column);
        let value = item.map_or(ValueType::String, |item| item.kind.value);
        let mut inputs = recommender.inputs();
        inputs.retain(|input| input.name != EXCLUDE);
        inputs.push(Input {
            name: EXCLUDE.into(),
            kind: ColumnType { value, form: Form::List },
            optional: true,
            is_id: true,
            takes_any_form: true,
            width: None,
            made_by: None,
            is_only_for_joins: false,
            is_time: false,
        });
        for input in &mut inputs {
            input.is_only_for_joins = true;
        }
        let signature =
            Signature::new(&predictor.network, inputs, predictor.checkpoint.manifest.step);
        RecommenderVersion { recommender, signature }
    }
}

/// The newest of each model.
#[derive(Clone, Default)]
struct Stages {
    main: Option<(Stage, Arc<Offer>)>,
    ranking: Option<Stage>,
}

pub(crate) struct CurrentRecommender {
    search: SearchMode,
    rank: Option<RankOptions>,
    /// Whether a flag asks for recommendations, so that a model that has none is not served.
    is_required: bool,
    /// Each model's loader holds it while it makes the next version.
    stages: Mutex<Stages>,
    current: RwLock<Result<Arc<RecommenderVersion>, Refusal>>,
}

impl CurrentRecommender {
    pub fn new(
        search: SearchMode,
        rank: Option<RankOptions>,
        has_items: bool,
    ) -> CurrentRecommender {
        let not_yet = Refusal::unavailable("no checkpoint has been loaded yet");
        CurrentRecommender {
            is_required: has_items || rank.is_some() || search != SearchMode::Auto,
            search,
            rank,
            stages: Mutex::default(),
            current: RwLock::new(Err(not_yet)),
        }
    }

    pub fn get(&self) -> Result<Arc<RecommenderVersion>, Refusal> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn is_ready(&self) -> bool {
        self.rank.is_none() || self.get().is_ok()
    }

    /// Recommends with `stage` from now on, unless that fails. Returns the version before.
    pub fn update(
        &self,
        role: Role,
        stage: Stage,
    ) -> Result<Option<Arc<RecommenderVersion>>, Error> {
        let mut stages = self.stages.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = stages.clone();
        match (role, &stages.main) {
            (Role::Ranking, _) => next.ranking = Some(stage),
            (Role::Main, Some((main, offer))) if stage.has_items_of(main) => {
                next.main = Some((stage, offer.clone()));
            }
            (Role::Main, main) => {
                if let Err(why) = Offer::check(&stage.predictor)
                    && main.is_none()
                    && !self.is_required
                {
                    return Ok(self.replace(Err(Refusal::bad(why))));
                }
                let offer = Offer::new(&stage, self.search)?;
                next.main = Some((stage, Arc::new(offer)));
            }
        }
        let recommender = self.recommender_of(&next)?;
        let version = recommender.map(|own| Arc::new(RecommenderVersion::new(own)));
        *stages = next;
        Ok(version.and_then(|version| self.replace(Ok(version))))
    }

    /// `None` until both models have come.
    fn recommender_of(&self, stages: &Stages) -> Result<Option<Recommender>, Error> {
        let Some((main, offer)) = stages.main.clone() else { return Ok(None) };
        let recommender = Recommender::with_offer(main, offer);
        recommender.load_side_tables()?;
        let Some(options) = &self.rank else { return Ok(Some(recommender)) };
        stages.ranking.clone().map(|ranking| recommender.ranked_by(ranking, options)).transpose()
    }

    fn replace(
        &self,
        next: Result<Arc<RecommenderVersion>, Refusal>,
    ) -> Option<Arc<RecommenderVersion>> {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *current, next).ok()
    }
}
