//! The models of a server, by name. A name from a request is only ever a key here, and never part of a path.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use tokio::sync::watch;

use super::App;
use super::refusal::Refusal;
use crate::version::Version;
use crate::{Engine, lock};

#[derive(Clone)]
pub(super) struct Entry {
    /// `None` if no version has loaded yet.
    pub engine: Option<Engine>,
    /// Why the latest file did not load.
    pub fault: Option<String>,
}

#[derive(Default)]
pub(super) struct Models {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// How many directories have files that are still to be tried for the first time.
    pub loading: watch::Sender<usize>,
}

impl Models {
    pub fn set(&self, name: &str, engine: Option<Engine>, fault: Option<String>) {
        let _old = lock(&self.entries).insert(name.to_owned(), Entry { engine, fault });
    }

    pub fn remove(&self, name: &str) {
        let _old = lock(&self.entries).remove(name);
    }

    pub fn all(&self) -> BTreeMap<String, Entry> {
        lock(&self.entries).clone()
    }

    pub fn is_ready(&self) -> bool {
        *self.loading.borrow() == 0
    }

    pub fn get(&self, name: &str) -> Option<Entry> {
        lock(&self.entries).get(name).cloned()
    }
}

/// The model that a request's path names, in the version that will answer it.
pub(super) struct Served {
    pub name: String,
    pub engine: Engine,
    pub version: Arc<Version>,
}

impl Served {
    /// While the server starts, this waits for a model that may yet load.
    pub async fn find(parts: &mut Parts, app: &App) -> Result<Served, Refusal> {
        if !app.models.is_ready() && Served::find_now(parts, app).await.is_err() {
            let _ = app.models.loading.subscribe().wait_for(|&count| count == 0).await;
        }
        Served::find_now(parts, app).await
    }

    pub async fn find_now(parts: &mut Parts, app: &App) -> Result<Served, Refusal> {
        let absent = |message| Refusal::new(StatusCode::NOT_FOUND, message);
        let path = RawPathParams::from_request_parts(parts, &()).await;
        let path = path.map_err(|_| Refusal::bad("a model's name must be UTF-8"))?;
        let mut words = path.iter().map(|(_, word)| word);
        let (name, wanted) = (words.next().unwrap_or_default(), words.next());
        let entry = app.models.get(name).ok_or_else(|| absent(format!("there is no model {name:?}")))?;
        let unloaded = || absent(format!("model {name:?} is not ready: {}", entry.fault.unwrap_or_default()));
        let engine = entry.engine.ok_or_else(unloaded)?;
        let version = engine.version();
        if let Some(wanted) = wanted.filter(|wanted| wanted.parse() != Ok(version.number)) {
            return Err(absent(format!(
                "model {name:?} has no version {wanted:?}; it is at {}",
                version.number
            )));
        }
        Ok(Served { name: name.to_owned(), engine, version })
    }
}

impl FromRequestParts<Arc<App>> for Served {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Served, Refusal> {
        Served::find(parts, app).await
    }
}
