//! Folds the name of a pod to that of its workload.

/// What Kubernetes draws generated suffixes from: no vowels, and no 0, 1 or 3.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
/// A generated name is cut so that it has at most this length with its suffix.
const NAME_MAX: usize = 63;
const SUFFIX_LEN: usize = 5;

fn is_drawn(part: &str) -> bool {
    part.chars().all(|c| ALPHABET.contains(c))
}

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

fn strip(name: &str, is_generated: impl Fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-').filter(|(head, last)| !head.is_empty() && is_generated(last)).map(|s| s.0)
}

/// `nodes` are the names that this node may have in the cluster: a static pod's name ends in one.
pub fn workload_name<'a>(pod: &'a str, nodes: &[String]) -> &'a str {
    let without_node = |node: &String| pod.strip_suffix(node.as_str())?.strip_suffix('-');
    if let Some(name) = nodes.iter().find_map(without_node).filter(|name| !name.is_empty()) {
        return name;
    }
    if pod.starts_with("runner-") && pod.contains("-project-") && pod.contains("-concurrent-") {
        return "runner";
    }

    let mut name;
    if let Some(owner) = strip(pod, |last| last.len() == SUFFIX_LEN && is_drawn(last)) {
        // A ReplicaSet's hash, or the suffix of an owner whose name was generated too.
        let is_hash = |last: &str| {
            let could_be_a_word = last.len() < 8 && !last.contains(|c: char| c.is_ascii_digit());
            (SUFFIX_LEN..=10).contains(&last.len()) && is_drawn(last) && !could_be_a_word
        };
        name = strip(owner, is_hash).unwrap_or(owner);
    } else if pod.len() == NAME_MAX
        && let Some((owner, suffix)) = pod.split_at_checked(NAME_MAX - SUFFIX_LEN)
        && is_drawn(suffix)
    {
        name = strip(owner, |last| is_drawn(last) || is_number(last)).unwrap_or(owner);
    } else {
        // A StatefulSet's ordinal.
        return strip(pod, is_number).unwrap_or(pod);
    }
    if name.len() + 1 + SUFFIX_LEN == pod.len() {
        // An indexed Job's index, then a CronJob's time in minutes.
        name = strip(name, is_number).unwrap_or(name);
        name = strip(name, |last| last.len() >= 8 && is_number(last)).unwrap_or(name);
    }
    // GitHub's runners are `SET-xxxxx-runner-yyyyy`.
    let set = name.strip_suffix("-runner");
    set.and_then(|set| strip(set, |last| last.len() == SUFFIX_LEN && is_drawn(last)))
        .unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_fold_to_their_workloads() {
        for row in crate::testing::rows(include_str!("../../data/pod-names.tsv")) {
            assert_eq!(workload_name(row[0], &["node7".to_owned()]), row[1], "{}", row[2]);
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
            assert_eq!(workload_name(pod, &[]), workload);
        }
    }
}
