//! Chooses the samples of a capture.

use crate::model::Labels;
use serde::{Deserialize, Serialize};

/// Which samples a capture keeps. What is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    pub pid: Option<u32>,
    pub service: Option<String>,
    pub cmd: Option<String>,
    pub subcmd: Option<String>,
}

impl Filter {
    pub fn wants_process(&self, pid: u32) -> bool {
        self.pid.is_none_or(|wanted| wanted == pid)
    }

    pub fn wants(&self, labels: &Labels) -> bool {
        let is = |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|w| w == value);
        is(&self.service, &labels.service.service_name)
            && is(&self.cmd, &labels.cmd)
            && is(&self.subcmd, &labels.subcmd)
    }
}
