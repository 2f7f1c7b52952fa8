//! The page at `/`, and the example requests that its curl lines send.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{Html, IntoResponse, Response};
use foldspar::{DType, Shape};
use serde_json::json;

use super::budget::Outgoing;
use super::models::{Entry, Served};
use super::refusal::Refusal;
use super::{App, datatype};
use crate::version::Version;
use crate::{Engine, Port};

/// Even if a name did turn into markup, it could run nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; \
                      img-src data:; form-action 'none'; frame-ancestors 'none'";

/// A curl line holds a request of up to this many elements itself, and fetches a larger one.
const MOST_SPELLED: usize = 64;

pub(super) async fn script() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], include_str!("page.js"))
}

pub(super) async fn page(State(app): State<Arc<App>>, headers: HeaderMap) -> Response {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let curl = if app.options.token.is_some() {
        "curl -s -H \"Authorization: Bearer $FOLDSPAR_TOKEN\""
    } else {
        "curl -s"
    };
    let sections: String =
        app.models.all().iter().map(|(name, entry)| section(name, entry, host, curl)).collect();
    framed(match &sections[..] {
        "" if app.models.is_ready() => {
            "<p>No model is served. Copy a <code>.pt2</code> file into the directory.</p>"
        }
        "" => "<p>The models are loading.</p>",
        sections => sections,
    })
}

/// The page for a browser that has not given the token.
pub(super) fn locked() -> Response {
    framed(
        r#"<form><label>This server needs its token: <input type="password" autofocus></label> <button>Show</button></form>"#,
    )
}

fn framed(content: &str) -> Response {
    let headers = [(header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-store")];
    (headers, Html(include_str!("page.html").replace("<!-- models -->", content))).into_response()
}

fn section(name: &str, entry: &Entry, host: &str, curl: &str) -> String {
    let fault = entry.fault.iter().map(|fault| format!(r#"<p class="fault">{}</p>"#, escaped(fault)));
    let details = entry.engine.iter().map(|engine| {
        let version = engine.version();
        let ports = port_rows("input", &version.inputs) + &port_rows("output", &version.outputs);
        let line = escaped(&curl_line(curl, &format!("http://{host}/v2/models/{}", in_url(name)), &version));
        let command =
            format!(r#"<div class="command"><pre>{line}</pre><button type="button">Copy</button></div>"#);
        format!("<dl>{}</dl><table>{ports}</table>{command}", figures(engine))
    });
    format!("<section><h2>{}</h2>{}</section>\n", escaped(name), fault.chain(details).collect::<String>())
}

fn figures(engine: &Engine) -> String {
    let stats = engine.stats();
    let time = |time: Duration| {
        if stats.answered == 0 { "–".into() } else { format!("{:.2} ms", time.as_secs_f64() * 1e3) }
    };
    let figures = [
        ("median latency", time(stats.latency_p50)),
        ("p99 latency", time(stats.latency_p99)),
        ("answered", stats.answered.to_string()),
        ("errors", (stats.invalid + stats.overloaded + stats.timed_out + stats.internal).to_string()),
        ("queued", stats.queued.to_string()),
        ("batch limit", stats.max_batch.to_string()),
        ("version", stats.version.to_string()),
    ];
    figures.map(|(title, value)| format!("<div><dt>{title}</dt><dd>{value}</dd></div>")).concat()
}

fn port_rows(role: &str, ports: &[Port]) -> String {
    let row = |port: &Port| {
        let (name, datatype, dims) = (escaped(&port.name), datatype::name(port.dtype), port.dims());
        format!(r#"<tr><th scope="row">{role}</th><td>{name}</td><td>{datatype}</td><td>{dims:?}</td></tr>"#)
    };
    ports.iter().map(row).collect()
}

fn curl_line(curl: &str, url: &str, version: &Version) -> String {
    let post = format!("{curl} {} -H 'Content-Type: application/json' -d", in_shell(&format!("{url}/infer")));
    if version.example_shapes.iter().map(Shape::numel).sum::<usize>() <= MOST_SPELLED {
        return format!("{post} {}", in_shell(&example_request(version)));
    }
    format!("{curl} {} | {post} @-", in_shell(&format!("{url}/example")))
}

pub(super) async fn example(State(app): State<Arc<App>>, served: Served) -> Result<Response, Refusal> {
    let mut body = Outgoing::new(&app.body_bytes)?;
    body.add_bytes(example_request(&served.version).as_bytes())?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body.into_body()).into_response())
}

/// A request full of ones. The values that a model was exported with may be private.
fn example_request(version: &Version) -> String {
    let input = |(port, shape): (&Port, &Shape)| {
        let one = match port.dtype {
            DType::Bool => "true,",
            dtype if dtype.is_complex() => "1,0,",
            _ => "1,",
        };
        let (name, datatype, data) =
            (json!(port.name), datatype::name(port.dtype), one.repeat(shape.numel()));
        let data = data.trim_end_matches(',');
        format!(r#"{{"name":{name},"datatype":"{datatype}","shape":{},"data":[{data}]}}"#, json!(**shape))
    };
    let inputs: Vec<String> = version.inputs.iter().zip(&version.example_shapes).map(input).collect();
    format!(r#"{{"inputs":[{}]}}"#, inputs.join(","))
}

/// `text` for the content of an element. Nothing from outside goes into an attribute.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn in_shell(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

fn in_url(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    name.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect()
}
