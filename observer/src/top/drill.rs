//! Where Enter leads from a row.

use crate::model::{Labels, Name, ProcessRow};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub enum Drill {
    /// The commands of a service, by the name in its row.
    Service(String),
    /// The processes of a command.
    Command(Arc<Labels>),
    /// Whose a process is. It holds the row, which may leave the frames while it is on show.
    Process(Box<ProcessRow>),
    /// The commands behind a value of a field.
    Value { field: Name, value: Name },
    /// A time in history, on the wall clock. It is a move, and not a step down.
    Time(u64),
}

impl Drill {
    pub fn name(&self) -> String {
        match self {
            Self::Service(service) => service.clone(),
            Self::Command(labels) => labels.command(),
            Self::Process(row) => row.process.pid.to_string(),
            Self::Value { value, .. } => value.to_string(),
            Self::Time(_) => String::new(),
        }
    }
}
