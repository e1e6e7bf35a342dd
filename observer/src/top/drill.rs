//! Where Enter leads from a row.

use crate::model::Labels;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Drill {
    /// The commands of a service, by the name in its row.
    Service(String),
    /// The processes of a command.
    Command(Arc<Labels>),
}

impl Drill {
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => service.clone(),
            Self::Command(labels) => labels.command(),
        }
    }
}
