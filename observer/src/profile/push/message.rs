//! The bodies of `push.v1.PusherService/Push`, within Pyroscope's default limits.

use crate::{
    model::{Name, OTHER, Samples, Service},
    profile::{
        model::{Profile, Stack, printable},
        output::Format,
    },
};
use prost::Message;
use std::sync::Arc;

/// Pyroscope never takes a request whose profiles are over 2 MiB once unpacked: that is the burst
/// of its rate limit. One profile stays under this, however many stacks it has.
const MAX_UNPACKED_BYTES: usize = 3 << 19;
/// Of one service's stacks in memory.
const MAX_PROFILE_BYTES: usize = 1 << 20;
const MAX_LABEL_BYTES: usize = 2048;

pub struct Request {
    pub body: Vec<u8>,
    pub profiles: u64,
}

pub fn requests(samples: &Samples, host: &str) -> Vec<Request> {
    let (mut requests, mut next, mut unpacked_bytes) = (Vec::new(), PushRequest::default(), 0);
    for (service, profile) in Profile::by_group(samples, MAX_PROFILE_BYTES, |it| it.service.clone())
    {
        // Pyroscope would make a series of each set of labels that a sample has.
        let no_labels = Arc::default();
        let profile = profile.map_stacks(|stack| Stack {
            labels: Arc::clone(&no_labels),
            ..stack.under(&[&stack.labels.command()])
        });
        let Ok(gzip) = Format::Pprof.render(profile, MAX_PROFILE_BYTES, MAX_PROFILE_BYTES) else {
            continue;
        };
        // That is what gzip ends with.
        let bytes = gzip.last_chunk().map_or(0, |size| u32::from_le_bytes(*size)) as usize;
        if unpacked_bytes + bytes > MAX_UNPACKED_BYTES {
            requests.push(std::mem::take(&mut next));
            unpacked_bytes = 0;
        }
        unpacked_bytes += bytes;
        let series =
            Series { labels: labels(&service, host), samples: vec![Sample { raw_profile: gzip }] };
        next.series.push(series);
    }
    let encode =
        |it: PushRequest| Request { body: it.encode_to_vec(), profiles: it.series.len() as u64 };
    requests.into_iter().chain([next]).filter(|it| !it.series.is_empty()).map(encode).collect()
}

/// In the order of their names.
fn labels(service: &Service, host: &str) -> Vec<LabelPair> {
    let Service { service_name, k8s_namespace, k8s_container } = service;
    let service_name =
        Some(service_name).filter(|name| !name.is_empty()).map_or(OTHER, Name::as_ref);
    let pairs = [
        ("__name__", "process_cpu"),
        ("host", host),
        ("k8s_container", k8s_container),
        ("k8s_namespace", k8s_namespace),
        ("service_name", service_name),
    ];
    let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
        let mut value = printable(value);
        value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES));
        LabelPair { name: name.to_owned(), value }
    });
    pairs.collect()
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Sample {
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Labels, Span, made_up};
    use std::io::Read;

    #[test]
    fn large_profiles_go_in_requests_that_the_rate_limit_can_let_through() {
        let stacks: Vec<_> =
            (0..60_000).map(|it| (format!("{};main;{it:0>150}", it % 12), 1)).collect();
        let mut samples = made_up::samples(Span::default(), &stacks);
        for labels in &mut samples.labels {
            *labels =
                Labels { service: Service::named(labels.cmd.clone()), ..<_>::default() }.into();
        }
        let requests = requests(&samples, "node");
        assert!(requests.len() > 1 && requests.iter().map(|it| it.profiles).sum::<u64>() == 12);
        for request in requests {
            let mut unpacked = Vec::new();
            for series in PushRequest::decode(&request.body[..]).unwrap().series {
                let mut profile = flate2::read::GzDecoder::new(&series.samples[0].raw_profile[..]);
                profile.read_to_end(&mut unpacked).unwrap();
            }
            assert!(unpacked.len() < 2 << 20);
        }
    }
}
