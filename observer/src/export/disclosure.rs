//! What may leave the host over HTTP. Stored history obeys today's config, not that of its time.

use crate::{
    config::Config,
    model::{FieldRanking, Identity, Incident, Name, ProcessRow, RequestRow},
};

pub struct Disclosure {
    /// The fields that have `serve = true`.
    fields: Vec<Name>,
    labels: Vec<Name>,
    request_ids: bool,
    args: bool,
}

impl Disclosure {
    pub fn of(config: &Config) -> Self {
        Self {
            fields: config.field_names().into_iter().filter(|name| config.serves(name)).collect(),
            labels: config.label_names(),
            request_ids: config.requests.as_ref().is_some_and(|requests| requests.serve_ids),
            args: config.history.serve_args,
        }
    }

    pub fn without_args(self) -> Self {
        Self { args: false, ..self }
    }

    pub fn fields(&self, fields: &[FieldRanking]) -> Vec<FieldRanking> {
        fields.iter().filter(|field| self.fields.contains(&field.name)).cloned().collect()
    }

    pub fn process(&self, row: &ProcessRow) -> ProcessRow {
        let mut identity = Identity::clone(&row.identity);
        identity.fields.retain(|name, _| self.fields.contains(name));
        identity.request_id.take_if(|_| !self.request_ids);
        let args = if self.args { row.args.clone() } else { <_>::default() };
        ProcessRow { identity: identity.into(), args, ..row.clone() }
    }

    pub fn incidents(&self, mut incidents: Vec<Incident>) -> Vec<Incident> {
        let hide_id =
            |id: &mut Name| *id = if self.request_ids { id.clone() } else { Name::default() };
        for culprit in incidents.iter_mut().flat_map(|incident| &mut incident.culprits) {
            culprit.values.retain(|value| self.fields.contains(&value.field));
            if let Some(process) = &mut culprit.process {
                process.fields.retain(|name, _| self.fields.contains(name));
                hide_id(&mut process.correlation_id);
            }
            for request in &mut culprit.requests {
                request
                    .values
                    .retain(|name, _| self.fields.contains(name) || self.labels.contains(name));
                hide_id(&mut request.correlation_id);
            }
        }
        incidents
    }

    pub fn request(&self, row: &RequestRow) -> RequestRow {
        let mut row = row.clone();
        row.request
            .values
            .retain(|name, _| self.fields.contains(name) || self.labels.contains(name));
        if !self.request_ids {
            row.request.id = Name::default();
        }
        row
    }
}
