//! What the handlers of both ports share.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use xdl_net::{Shutdown, Token};

use crate::body::{ReceivedBody, UnreadBody};
use crate::loader::Loader;
use crate::memory::MemoryBudget;
use crate::metrics::{Gauges, Metrics};
use crate::model::CurrentModel;
use crate::recommend::CurrentRecommender;
use crate::refusal::Refusal;
use crate::scoring::RequestScheduler;

pub(crate) struct ServerState {
    pub model: Arc<CurrentModel>,
    /// It owns the tables, so it lives as long as the server does.
    pub loader: Loader,
    /// The loader of `--rank`.
    pub rank_loader: Option<Loader>,
    pub recommender: Arc<CurrentRecommender>,
    pub scheduler: Arc<RequestScheduler>,
    pub memory: MemoryBudget,
    pub metrics: Arc<Metrics>,
    pub shutdown: Shutdown,
    pub token: Option<Token>,
    pub client_timeout: Duration,
}

impl ServerState {
    pub fn is_ready(&self) -> bool {
        !self.shutdown.has_begun()
            && self.recommender.is_ready()
            && self.model.get().is_ok_and(|model| model.predictor.tables.is_available())
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        if self.token.as_ref().is_some_and(|token| !token.is_in(headers)) {
            return Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong; send `Authorization: Bearer TOKEN`",
            ));
        }
        Ok(())
    }

    pub async fn receive(&self, body: UnreadBody) -> Result<ReceivedBody, Refusal> {
        body.receive(&self.memory, self.client_timeout).await
    }

    pub fn render_metrics(&self) -> String {
        let mut gauges = Gauges {
            model_version: 0,
            is_ready: self.is_ready(),
            queue_length: self.scheduler.queue.len(),
            body_bytes: self.memory.used_bytes(),
            features: &[],
            joins: None,
            recommender: None,
            replicas: self.loader.tables.replicas(),
        };
        let model = self.model.get();
        if let Ok(model) = &model {
            gauges.model_version = model.predictor.checkpoint.manifest.step;
            gauges.features = &model.features;
            gauges.joins = Some(&model.encoder.joins);
        }
        let version = self.recommender.get();
        gauges.recommender = version.as_ref().ok().map(|version| &version.recommender);
        self.metrics.render(&gauges)
    }
}
