//! The tables that choose processes, and the selectors that they share.

use super::{
    service_name::{Part, ServiceName},
    values::{Basename, Buckets, OneOrMore, Pattern, User},
};
use regex::Regex;
use serde::Deserialize;

/// What a rule may ask of a process. All that are present must match. Of a list of exact values,
/// one must; an empty list is an absent selector.
#[derive(Clone, Copy)]
pub struct Selectors<'a> {
    pub cmd: &'a [Basename],
    pub subcmd: &'a [String],
    pub comm: &'a [String],
    pub exe: &'a [String],
    pub user: &'a [User],
    pub k8s_namespace: &'a [String],
    cmdline: Option<&'a Pattern>,
    cmdline_also: &'a [Pattern],
    pub cgroup: Option<&'a Pattern>,
    pub k8s_pod: Option<&'a Pattern>,
}

impl<'a> Selectors<'a> {
    /// `cmdline`, and then each of `cmdline_also`.
    pub fn cmdlines(self) -> impl Iterator<Item = &'a Regex> {
        self.cmdline.into_iter().chain(self.cmdline_also).map(|pattern| &pattern.0)
    }

    fn have_exact_values_of_the_process(self) -> bool {
        let Self { cmd, subcmd, comm, exe, user, .. } = self;
        cmd.len() + subcmd.len() + comm.len() + exe.len() + user.len() > 0
    }

    fn concern_the_cgroup(self) -> bool {
        !self.k8s_namespace.is_empty() || self.cgroup.or(self.k8s_pod).is_some()
    }

    /// Whether any of them can tell two processes of one cgroup apart.
    pub fn concern_the_process(self) -> bool {
        self.have_exact_values_of_the_process() || self.cmdlines().next().is_some()
    }

    pub(super) fn are_empty(self) -> bool {
        !self.concern_the_process() && !self.concern_the_cgroup()
    }

    /// Whether they are one of the usual ways to select every process.
    pub fn are_a_catch_all(self) -> bool {
        let is_for_all = |it: &Regex| {
            ["", ".", ".*", ".+"].contains(&it.as_str().trim_matches(['^', '$', '(', ')']))
                && it.is_match("any")
        };
        !self.have_exact_values_of_the_process()
            && !self.concern_the_cgroup()
            && self.cmdlines().all(is_for_all)
    }
}

/// Declares a table that takes the selectors. `serde(flatten)` would accept unknown keys.
macro_rules! with_selectors {
    (pub struct $name:ident { $($own:tt)* }) => {
        #[derive(Debug, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            #[serde(default)]
            cmd: OneOrMore<Basename>,
            #[serde(default)]
            subcmd: OneOrMore<String>,
            #[serde(default)]
            comm: OneOrMore<String>,
            #[serde(default)]
            exe: OneOrMore<String>,
            #[serde(default)]
            user: OneOrMore<User>,
            #[serde(default)]
            k8s_namespace: OneOrMore<String>,
            cmdline: Option<Pattern>,
            #[serde(default)]
            cmdline_also: OneOrMore<Pattern>,
            cgroup: Option<Pattern>,
            k8s_pod: Option<Pattern>,
        }

        impl $name {
            pub fn selectors(&self) -> Selectors<'_> {
                Selectors {
                    cmd: &self.cmd.0,
                    subcmd: &self.subcmd.0,
                    comm: &self.comm.0,
                    exe: &self.exe.0,
                    user: &self.user.0,
                    k8s_namespace: &self.k8s_namespace.0,
                    cmdline: self.cmdline.as_ref(),
                    cmdline_also: &self.cmdline_also.0,
                    cgroup: self.cgroup.as_ref(),
                    k8s_pod: self.k8s_pod.as_ref(),
                }
            }
        }
    };
}

with_selectors! {
    pub struct ServiceRule {
        pub name: ServiceName,
    }
}

impl ServiceRule {
    /// Call it once the table has been read.
    pub(super) fn resolve_name(&mut self) {
        let regexes: Vec<Regex> = self.selectors().cmdlines().cloned().collect();
        self.name.resolve(&regexes);
    }

    pub(super) fn needs_exe(&self) -> bool {
        self.name.parts.iter().any(|part| matches!(part, Part::Exe | Part::ExeBase))
    }
}

with_selectors! {
    pub struct DurationHistogram {
        #[serde(default = "Buckets::for_lifetimes")]
        pub buckets: Buckets,
        pub service_name: Option<String>,
    }
}

with_selectors! {
    pub struct PrepareHistogram {
        #[serde(default = "Buckets::for_start_up")]
        pub buckets: Buckets,
        pub service_name: Option<String>,
    }
}

with_selectors! {
    pub struct Details {
        pub service_name: Option<String>,
    }
}
