//! The HTTP port. Nothing on it changes anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};

use crate::driver::Input;
use crate::sockets::Door;
use crate::stage::Stage;
use crate::{Config, gauges};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// Anyone may call, and must not use up the files that clients and peers need.
const MAX_CONNECTIONS: usize = 64;

#[derive(Clone)]
pub(crate) struct Observer {
    pub stage: watch::Receiver<Stage>,
    pub registry: Registry,
    pub config: Arc<Config>,
}

impl Observer {
    async fn ask<T>(&self, question: fn(oneshot::Sender<T>) -> Input) -> Result<T, String> {
        let driver = self.stage.borrow().running.clone()?.driver;
        let (answer, answered) = oneshot::channel();
        let asking = async {
            driver
                .send(question(answer))
                .await
                .ok()
                .and(answered.await.ok())
        };
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, asking)
            .await
            .ok()
            .flatten();
        answer.ok_or_else(|| "the node is stopping".to_owned())
    }

    pub async fn readiness(&self) -> Result<(), String> {
        self.ask(Input::Readiness).await?
    }
}

pub(crate) async fn serve(mut door: Door, observer: Observer) {
    let turn = Arc::new(Mutex::new(()));
    let routes = Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(move |state| metrics(state, turn.clone())));
    let service = TowerToHyperService::new(routes.with_state(observer));
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let tcp = TokioIo::new(door.next().await);
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        // The oldest makes room, or idle callers could keep a probe out.
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let serving = http1::Builder::new().serve_connection(tcp, service.clone());
        open.push_back(tasks.spawn(serving));
        tokio::task::yield_now().await;
    }
}

async fn ready(State(observer): State<Observer>) -> impl IntoResponse {
    match observer.readiness().await {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}

/// Scrapes take turns, so that any number of callers cost one thread, and put one census at a time
/// between two heartbeats.
async fn metrics(State(observer): State<Observer>, turn: Arc<Mutex<()>>) -> impl IntoResponse {
    let turn = turn.lock_owned().await;
    let census = observer.ask(Input::Census).await.unwrap_or_default();
    // With many topics this takes long enough to delay heartbeats.
    let text = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        let mut families = census.families()?;
        families.extend(gauges::certificates(&observer.config)?);
        families.extend(observer.registry.gather());
        TextEncoder::new().encode_to_string(&families)
    });
    match text
        .await
        .map_err(|it| it.to_string())
        .and_then(|it| it.map_err(|it| it.to_string()))
    {
        Ok(text) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause)),
    }
}
