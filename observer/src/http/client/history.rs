//! Asks a daemon for its history, and for its processes as they finish.

use super::{Client, MAX_BODY_BYTES, json_of};
use crate::{
    export::wire::{
        Version,
        history::{self as wire, Versioned},
    },
    history::Archive,
    model::{
        ExitsPage, Incident, Period, SampleFilter, Samples, Seek, ServiceFilter, Snapshot, Span,
        Tail, Window,
    },
};
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

type Query<'a> = Vec<(&'a str, String)>;

fn query_of<'a>(span: Span) -> Query<'a> {
    vec![("since_ns", span.since_ns.to_string()), ("until_ns", span.until_ns.to_string())]
}

impl Client {
    fn ask<T: DeserializeOwned>(&self, path: &str, query: &Query) -> Result<T> {
        self.read(path, query, |response| {
            let json = json_of(response, MAX_BODY_BYTES)?;
            let answer = serde_json::from_slice::<Versioned<T>>(&json).ok();
            let alone = || serde_json::from_slice::<Version>(&json).map_or(0, |it| it.version);
            let version = answer.as_ref().map_or_else(alone, |answer| answer.version);
            ensure!(
                version <= Snapshot::VERSION,
                "its answer has version {version}: upgrade this observer"
            );
            Ok(answer.context("the answer makes no sense: is this an observer?")?.answer)
        })
    }

    /// The processes that have finished since the first `seen`.
    pub fn tail(&self, seen: Option<u64>) -> Result<Tail> {
        let query = Vec::from_iter(seen.map(|seen| ("seen", seen.to_string())));
        self.ask::<wire::Tail>("/api/v1/exits", &query).map(Into::into)
    }
}

impl Archive for Client {
    fn window(&self, span: Span, filter: &ServiceFilter) -> Result<Window> {
        let mut query = query_of(span);
        query.extend(filter.0.clone().map(|service| ("service", service)));
        self.ask::<wire::Window>("/api/v1/history/window", &query).map(Into::into)
    }

    fn interval(&self, seek: Seek, unix_ns: u64) -> Result<Option<Period>> {
        let query =
            vec![("seek", format!("{seek:?}").to_lowercase()), ("time_ns", unix_ns.to_string())];
        Ok(self.ask::<Option<wire::Period>>("/api/v1/history/interval", &query)?.map(Into::into))
    }

    fn exits(&self, span: Span, after: Option<(u64, u64)>) -> Result<ExitsPage> {
        let mut query = query_of(span);
        query.extend(
            after
                .into_iter()
                .flat_map(|(file, key)| [("file", file.to_string()), ("key", key.to_string())]),
        );
        self.ask::<wire::ExitsPage>("/api/v1/history/exits", &query).map(Into::into)
    }

    fn incidents(&self) -> Result<Vec<Incident>> {
        self.ask("/api/v1/history/incidents", &Vec::new())
    }

    fn samples(&self, span: Span, filter: &SampleFilter) -> Result<Samples> {
        let mut query = query_of(span);
        let filters =
            [("service", &filter.service), ("cmd", &filter.cmd), ("subcmd", &filter.subcmd)];
        query.extend(filters.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))));
        self.ask("/api/v1/history/samples", &query)
    }
}
