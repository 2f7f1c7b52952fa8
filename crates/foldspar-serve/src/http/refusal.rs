//! The protocol's form of an error: a status, and `{"error": "the cause"}`.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use foldspar::{Error, ErrorKind};
use serde_json::{Value, json};

use crate::Failure;

/// A message may quote a name that is as long as a body.
const MAX_MESSAGE_CHARS: usize = 2000;

pub(super) struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// Whether the request's body was left unread, so that the connection cannot carry another.
    closes: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Refusal {
        let mut message = message.into();
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.replace_range(end.., "...");
        }
        Refusal { status, message, closes: false }
    }

    pub fn bad(message: impl Into<String>) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn closing(self) -> Refusal {
        Refusal { closes: true, ..self }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Refusal {
        let status = match &failure {
            Failure::Invalid(_) => StatusCode::BAD_REQUEST,
            Failure::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Failure::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            Failure::Internal(error) if error.kind() == ErrorKind::Memory => StatusCode::SERVICE_UNAVAILABLE,
            Failure::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Refusal::new(status, failure.to_string())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Failure::from(error).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&json!({ "error": self.message }))).into_response();
        let headers = response.headers_mut();
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.closes {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

pub(super) fn json_response(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}
