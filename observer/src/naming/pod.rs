//! Folds the name of a pod to that of its workload.

use super::generated::{GENERATED, Place, is_number, lasting_part, may_be_id};

/// What Kubernetes draws generated suffixes from: no vowels, and no 0, 1 or 3.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
/// A generated name is cut so that it has at most this length with its suffix.
const NAME_MAX: usize = 63;
const SUFFIX_LEN: usize = 5;

fn is_drawn(part: &str) -> bool {
    part.chars().all(|c| ALPHABET.contains(c))
}

fn is_suffix(part: &str) -> bool {
    part.len() == SUFFIX_LEN && is_drawn(part)
}

fn strip(name: &str, is_generated: impl Fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-').filter(|(head, last)| !head.is_empty() && is_generated(last)).map(|s| s.0)
}

/// GitLab Runner names its pods and its containers alike.
pub fn is_gitlab_job(name: &str) -> bool {
    name.starts_with("runner-") && name.contains("-project-") && name.contains("-concurrent-")
}

/// Not for a static pod, whose name ends in that of its node.
pub fn workload_name(pod: &str) -> String {
    if is_gitlab_job(pod) {
        return "runner".to_owned();
    }
    let owner = without_suffixes(pod).unwrap_or_else(|| without_own_id(pod));
    match lasting_part(owner, Place::Workload) {
        Some(name) => name,
        None if owner.len() < SUFFIX_LEN => owner.to_owned(),
        None => GENERATED.to_owned(),
    }
}

/// The owner of a pod that Kubernetes has named.
fn without_suffixes(pod: &str) -> Option<&str> {
    let Some(owner) = strip(pod, is_suffix) else {
        let (owner, suffix) = pod.split_at_checked(NAME_MAX - SUFFIX_LEN)?;
        let owner = Some(owner).filter(|_| is_suffix(suffix))?;
        return Some(strip(owner, |last| is_drawn(last) || is_number(last)).unwrap_or(owner));
    };
    // A ReplicaSet's hash, or the suffix of an owner whose name was generated too.
    let is_hash = |last: &str| {
        let could_be_a_word = last.len() < 8 && !last.contains(|c: char| c.is_ascii_digit());
        (SUFFIX_LEN..=10).contains(&last.len()) && is_drawn(last) && !could_be_a_word
    };
    // Otherwise an indexed Job's index, or a CronJob's time.
    let name = strip(owner, is_hash).or_else(|| strip(owner, is_number)).unwrap_or(owner);
    // GitHub's runners are `SET-xxxxx-runner-yyyyy`.
    Some(name.strip_suffix("-runner").and_then(|set| strip(set, is_suffix)).unwrap_or(name))
}

/// A pod that another program has named ends in an ordinal, or very likely in an id.
fn without_own_id(pod: &str) -> &str {
    // OpenShift's builds and rollouts are `NAME-7-build`.
    let numbered = strip(pod, |last| ["build", "deploy"].contains(&last));
    let is_mixed =
        |last: &str| last.trim_end_matches(|c: char| c.is_ascii_digit()).contains(char::is_numeric);
    // Airflow's has eight characters. The end of a UUID is left, so that the rest is recognised.
    let is_id = |last: &str| {
        is_number(last) && last.len() != 12
            || last.len() == 8 && (is_mixed(last) || may_be_id(last))
    };
    numbered.and_then(|it| strip(it, is_number)).or_else(|| strip(pod, is_id)).unwrap_or(pod)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_fold_to_their_workloads() {
        for row in crate::testing::rows(include_str!("../../data/pod-names.tsv")) {
            assert_eq!(workload_name(row[0]), row[1], "{}", row[2]);
        }
    }

    #[test]
    fn other_shapes_fold_too() {
        let long = "a-deployment-with-a-name-so-long-that-its-hash-is-cut";
        for (pod, workload) in [
            (&*format!("{long}-7d9fx2k9p"), long),
            ("shard-2-7d9f8c6b54-x2k9p", "shard-2"),
            ("nightly-29412345-3-m7c2v", "nightly"),
            ("linux-small-8zq4k-runner-x2k9p", "linux-small"),
            ("proxy-https-x2k9p", "proxy-https"),
            ("7", "7"),
        ] {
            assert_eq!(workload_name(pod), workload);
        }
    }
}
