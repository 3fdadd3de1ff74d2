//! The HTTP port. Nothing on it changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};

use crate::driver::Input;
use crate::sockets::Door;
use crate::stage::Stage;
use crate::{Config, gauges};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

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

impl axum::serve::Listener for Door {
    type Io = TcpStream;
    type Addr = ();

    async fn accept(&mut self) -> (TcpStream, ()) {
        (self.next().await, ())
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) async fn serve(door: Door, observer: Observer) {
    let routes = Router::new()
        .route("/livez", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    // It ends only when it is dropped.
    axum::serve(door, routes.with_state(observer)).await.ok();
}

async fn ready(State(observer): State<Observer>) -> impl IntoResponse {
    match observer.readiness().await {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}

async fn metrics(State(observer): State<Observer>) -> impl IntoResponse {
    let census = observer.ask(Input::Census).await.unwrap_or_default();
    // With many topics this takes long enough to delay heartbeats.
    let text = tokio::task::spawn_blocking(move || {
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
