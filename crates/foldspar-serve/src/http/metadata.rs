//! The protocol's routes for health and metadata, and those of Triton's extensions that its clients often ask for.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::models::{Entry, Served};
use super::refusal::{Refusal, json_response};
use super::{App, datatype};
use crate::{Engine, Port};

const PLATFORM: &str = "foldspar";

pub(super) async fn live() -> Response {
    json_response(&json!({ "live": true }))
}

pub(super) async fn ready(State(app): State<Arc<App>>) -> Result<Response, Refusal> {
    if !app.models.is_ready() {
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the models are still loading"));
    }
    Ok(json_response(&json!({ "ready": true })))
}

pub(super) async fn server() -> Response {
    let extensions = ["binary_tensor_data", "classification", "model_configuration"];
    json_response(
        &json!({ "name": PLATFORM, "version": env!("CARGO_PKG_VERSION"), "extensions": extensions }),
    )
}

pub(super) async fn model_ready(State(app): State<Arc<App>>, request: Request) -> Result<Response, Refusal> {
    let Served { name, .. } = Served::find_now(&mut request.into_parts().0, &app).await?;
    Ok(json_response(&json!({ "name": name, "ready": true })))
}

fn model(Served { name, version, .. }: Served) -> Response {
    let describe = |port: &Port| json!({ "name": port.name, "datatype": datatype::name(port.dtype), "shape": port.dims() });
    let [inputs, outputs] =
        [&version.inputs, &version.outputs].map(|ports| Value::from_iter(ports.iter().map(describe)));
    let versions = [version.number.to_string()];
    json_response(
        &json!({ "name": name, "versions": versions, "platform": PLATFORM, "inputs": inputs, "outputs": outputs }),
    )
}

/// A `max_batch_size` of 0 tells a client that `dims` are whole shapes, as in the metadata.
pub(super) async fn config(Served { name, version, .. }: Served) -> Response {
    let describe = |port: &Port| json!({ "name": port.name, "data_type": format!("TYPE_{}", datatype::name(port.dtype)), "dims": port.dims() });
    let [input, output] =
        [&version.inputs, &version.outputs].map(|ports| Value::from_iter(ports.iter().map(describe)));
    json_response(
        &json!({ "name": name, "platform": PLATFORM, "max_batch_size": 0, "input": input, "output": output }),
    )
}

pub(super) async fn statistics(Served { name, engine, .. }: Served) -> Response {
    json_response(&json!({ "model_stats": [statistics_of(&name, &engine)] }))
}

/// Triton has those of all models at the path that a model named `stats` would have, so such a model comes first.
pub(super) async fn model_or_all_statistics(
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Response, Refusal> {
    if request.uri().path() != "/v2/models/stats" || app.models.get("stats").is_some() {
        return Ok(model(Served::find(&mut request.into_parts().0, &app).await?));
    }
    let all =
        app.models.all().into_iter().filter_map(|(name, entry)| Some(statistics_of(&name, &entry.engine?)));
    Ok(json_response(&json!({ "model_stats": Value::from_iter(all) })))
}

fn statistics_of(name: &str, engine: &Engine) -> Value {
    let stats = engine.stats();
    let total = |time: Duration| json!({ "count": stats.answered, "ns": time.as_nanos() as u64 });
    let failed = stats.invalid + stats.overloaded + stats.timed_out + stats.internal;
    json!({
        "name": name,
        "version": stats.version.to_string(),
        "inference_count": stats.answered,
        "execution_count": stats.batches,
        "inference_stats": {
            "success": total(stats.queue_time + stats.compute_time),
            "fail": { "count": failed, "ns": 0 },
            "queue": total(stats.queue_time),
            "compute_infer": total(stats.compute_time),
        },
    })
}

pub(super) async fn index(State(app): State<Arc<App>>) -> Response {
    let describe = |(name, Entry { engine, fault })| match engine {
        Some(engine) => {
            json!({ "name": name, "version": engine.version().number.to_string(), "state": "READY" })
        }
        None => json!({ "name": name, "state": "UNAVAILABLE", "reason": fault }),
    };
    json_response(&app.models.all().into_iter().map(describe).collect())
}
