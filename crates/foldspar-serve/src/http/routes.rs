//! Which path leads where, and who may follow it.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use super::refusal::Refusal;
use super::{App, infer, metadata, metrics, page};
use crate::lock;

/// These tell nothing of the models, and probes and browsers ask for them without a token.
const OPEN_PATHS: [&str; 3] = ["/v2/health/live", "/v2/health/ready", "/page.js"];

pub(super) fn router(app: Arc<App>) -> Router {
    let mut router = Router::new()
        .route("/", get(page::page))
        .route("/page.js", get(page::script))
        .route("/metrics", get(metrics::metrics))
        .route("/v2", get(metadata::server))
        .route("/v2/", get(metadata::server))
        .route("/v2/health/live", get(metadata::live))
        .route("/v2/health/ready", get(metadata::ready))
        .route("/v2/repository/index", post(metadata::index));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        router = router
            .route(model, get(metadata::model_or_all_statistics))
            .route(&format!("{model}/ready"), get(metadata::model_ready))
            .route(&format!("{model}/config"), get(metadata::config))
            .route(&format!("{model}/stats"), get(metadata::statistics))
            .route(&format!("{model}/example"), get(page::example))
            .route(&format!("{model}/infer"), post(infer::infer));
    }
    router
        .fallback(async |uri: Uri| {
            Refusal::new(StatusCode::NOT_FOUND, format!("there is no route {:?}", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method| {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
        })
        .layer(from_fn_with_state(app.clone(), guard))
        .with_state(app)
}

/// Checks the token, and counts and logs the response.
async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (start, uri) = (Instant::now(), request.uri().clone());
    let is_allowed = |token: &String| OPEN_PATHS.contains(&uri.path()) || bears(request.headers(), token);
    let mut response = if app.options.token.as_ref().is_none_or(is_allowed) {
        next.run(request).await
    } else {
        challenge(&uri)
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let status = response.status().as_u16();
    *lock(&app.statuses).entry(status).or_default() += 1;
    tracing::debug!(path = ?uri.path(), status, time = ?start.elapsed(), "responded");
    response
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let Some((_, given)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return false;
    };
    // Every byte is compared, so the time taken does not tell how many were right.
    let differences =
        given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    differences == 0 && given.len() == token.len()
}

fn challenge(uri: &Uri) -> Response {
    let message = "the server needs its token, as the header `Authorization: Bearer TOKEN`";
    let body = match uri.path() {
        "/" => page::locked(),
        _ => Refusal::new(StatusCode::UNAUTHORIZED, message).closing().into_response(),
    };
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body).into_response()
}
