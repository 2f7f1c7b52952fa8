//! Takes an inference request from its body to its response.

use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::Response;
use tokio::sync::oneshot;

use super::body::Payload;
use super::budget::Outgoing;
use super::models::Served;
use super::refusal::Refusal;
use super::{App, decode, encode};
use crate::pace::elements;
use crate::request::Outcome;
use crate::version::Version;
use crate::{Engine, Failure, Request, lock};

/// The header of the binary tensor extension, which tells how much of a body is JSON.
pub(super) const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

/// The most bytes of JSON, and of tensors, that a connection's own thread works through: under a millisecond's worth.
const MOST_TEXT: usize = 64 << 10;
const MOST_BINARY: usize = 2 << 20;

pub(super) async fn infer(State(app): State<Arc<App>>, request: HttpRequest) -> Result<Response, Refusal> {
    let (mut parts, body) = request.into_parts();
    // The body comes first, so that a refusal leaves the connection fit for another request.
    let payload = Payload::read(body, &app).await.map_err(Refusal::closing)?;
    let served = Served::find(&mut parts, &app).await?;
    let name = served.name.clone();
    answer(&app, served, &parts.headers, payload).await.inspect_err(|Refusal { status, message, .. }| {
        if *status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(model = ?name, cause = ?message, "a request failed");
        } else {
            tracing::debug!(model = ?name, cause = ?message, "a request was refused");
        }
    })
}

async fn answer(
    app: &App,
    served: Served,
    headers: &HeaderMap,
    mut payload: Payload,
) -> Result<Response, Refusal> {
    let (Served { name, engine, version }, company) = (served, app.company.clone());
    // An excess request should cost as little as it can.
    engine.check_room()?;
    let (json_len, encoding) = (json_len(headers), headers.get(header::CONTENT_ENCODING).cloned());
    let (len, most_time, model) = (payload.bytes.len(), engine.shared().options.timeout, version.clone());
    let text_len = if let Ok(Some(json_len)) = json_len { json_len } else { len };
    let decoded = aside_if(encoding.is_some() || text_len > MOST_TEXT || len > MOST_BINARY, move || {
        encoding.map_or(Ok(()), |encoding| payload.expand(&encoding))?;
        let Payload { bytes, share, .. } = payload;
        Ok((decode::request(&bytes, json_len?.unwrap_or(bytes.len()), &model, most_time)?, share))
    });
    let ((request, wishes), share) =
        decoded.await.inspect_err(|_| lock(&engine.shared().tally).count_malformed())?;
    // A model may keep state, so a request that is to be refused should be so before it runs.
    let body = Outgoing::new(&app.body_bytes)?;
    // Requests that came at the same moment get this far too, and then they are batched.
    tokio::task::yield_now().await;
    let answer = run(&engine, &version, request, Arc::strong_count(&company) == 2).await?;
    let is_binary = wishes.outputs.iter().all(|it| it.is_binary && it.classes.is_none())
        && (wishes.is_binary || !wishes.outputs.is_empty());
    let is_large = elements(&answer.outputs) > if is_binary { MOST_BINARY / 4 } else { MOST_TEXT / 8 };
    drop(share);
    aside_if(is_large, move || encode::response(&name, &version.outputs, &answer, wishes, body)).await
}

/// If the client leaves, this future is dropped, and the request is withdrawn with its ticket.
async fn run(engine: &Engine, version: &Arc<Version>, request: Request, is_alone: bool) -> Outcome {
    if is_alone && let Some(outcome) = engine.run_if_quick_on(version, &request) {
        return outcome;
    }
    let (timeout, (sender, receiver)) = (engine.timeout_of(&request), oneshot::channel());
    let _ticket =
        engine.submit_to(version.clone(), request, Box::new(|outcome| drop(sender.send(outcome))))?;
    tokio::time::timeout(timeout, receiver).await.ok().and_then(Result::ok).unwrap_or(Err(Failure::TimedOut))
}

fn json_len(headers: &HeaderMap) -> Result<Option<usize>, Refusal> {
    let Some(value) = headers.get(JSON_LENGTH) else { return Ok(None) };
    let len = value.to_str().ok().and_then(|text| text.parse().ok());
    len.map(Some)
        .ok_or_else(|| Refusal::bad(format!("Inference-Header-Content-Length is {value:?}, not a length")))
}

/// Does `work` on another thread if it `is_long`, since this one serves many connections.
async fn aside_if<T: Send + 'static>(
    is_long: bool,
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    if !is_long {
        return work();
    }
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}
