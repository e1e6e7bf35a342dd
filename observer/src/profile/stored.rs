//! Turns a profile into the samples that history stores, and back.

use super::model::{Binary, Code, Frame, FrameKind, Profile, Stack, printable};
use crate::model::{Labels, Name, NamedFrame, SampleSum, Samples, Span, nanos};
use foldhash::HashMap;
use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

/// Of a name or a path. With its escapes, JSON then has no more than a client accepts.
const MAX_TEXT_BYTES: usize = 2000;

fn named(frame: &Frame) -> NamedFrame {
    let text = |text: &str| Name::from(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
    let (kind, file, build_id, position) = match &frame.kind {
        FrameKind::Native(Code { line: Some((file, line)), .. }) => {
            ("source", &**file, "", (*line).into())
        }
        // Each address in a function would be a frame more to store.
        FrameKind::Native(Code { binary, start, stripped, .. }) => (
            if *stripped { "stripped" } else { "native" },
            &*binary.path,
            &*binary.build_id,
            *start,
        ),
        FrameKind::Kernel => ("kernel", "", "", 0),
        FrameKind::Source { file, line } => ("source", &**file, "", (*line).into()),
        FrameKind::Generated { .. } => ("generated", "", "", 0),
        FrameKind::Marker => ("marker", "", "", 0),
    };
    let [name, kind, file, build_id] = [&*frame.name, kind, file, build_id].map(text);
    NamedFrame { name, kind, file, build_id, position }
}

fn frame_of(NamedFrame { name, kind, file, build_id, position }: &NamedFrame) -> Arc<Frame> {
    let file = printable(file);
    let kind = match &**kind {
        "native" | "stripped" => {
            let binary = Binary { path: file, build_id: printable(build_id) }.into();
            FrameKind::Native(Code {
                stripped: &**kind == "stripped",
                ..Code::at(&binary, *position, None)
            })
        }
        "kernel" => FrameKind::Kernel,
        "source" => FrameKind::Source { file, line: u32::try_from(*position).unwrap_or(0) },
        "marker" => FrameKind::Marker,
        _ => FrameKind::GENERATED,
    };
    Frame::new(name, kind)
}

impl Profile {
    /// The rarest stacks count as `[other]`, if that is what it takes to fit in `max_bytes`. Its
    /// times are left for the caller to fill in.
    pub fn to_samples(&self, max_bytes: usize) -> Samples {
        let (mut sum, period_ns) = (SampleSum::new(max_bytes), nanos(self.period));
        sum.cover(Span::default(), 0, period_ns);
        let (mut stacks, mut known) = (Vec::from_iter(self.stacks()), HashMap::default());
        stacks.sort_unstable_by_key(|(_, ticks)| Reverse(*ticks));
        for (stack, ticks) in stacks {
            let frames = stack.frames.iter();
            let path: Option<Vec<u32>> = frames
                .map(|it| *known.entry(it).or_insert_with(|| sum.frame(&named(it))))
                .collect();
            sum.add_stack(&stack.labels, &path.unwrap_or_default(), ticks * period_ns);
        }
        sum.finish()
    }

    pub fn of_samples(samples: &Samples, max_size: usize) -> Self {
        let whole = Self::by_group(samples, max_size, |_| ()).remove(&());
        whole.unwrap_or_else(|| Self::empty_like(samples, max_size))
    }

    fn empty_like(samples: &Samples, max_size: usize) -> Self {
        let mut profile = Self::new(Duration::from_nanos(samples.period_ns.max(1)), max_size);
        profile.started = UNIX_EPOCH + Duration::from_nanos(samples.span.since_ns);
        profile.duration = Duration::from_nanos(samples.sampled_ns);
        profile
    }

    /// One for each group that has samples. Each may take `max_size`.
    pub fn by_group<G: Eq + std::hash::Hash>(
        samples: &Samples,
        max_size: usize,
        group: impl Fn(&Labels) -> G,
    ) -> HashMap<G, Self> {
        /// More would overflow a sum, and only a made-up file has them.
        const MAX_TICKS: u64 = 1 << 32;
        let frames: Vec<Arc<Frame>> = samples.frames.iter().map(frame_of).collect();
        let (mut stacks, period_ns) = (Vec::from_iter(samples.stacks()), samples.period_ns.max(1));
        stacks.sort_unstable_by_key(|(.., cpu_ns)| Reverse(*cpu_ns));
        // Samples of another frequency are not whole ticks, so what is left of one goes to the next.
        let (mut profiles, mut left_ns) = (HashMap::default(), period_ns / 2);
        for (labels, node, cpu_ns) in stacks {
            let frames = samples.path(node).into_iter().map(|at| frames[at].clone()).collect();
            let profile = profiles
                .entry(group(labels))
                .or_insert_with(|| Self::empty_like(samples, max_size));
            let cpu_ns = cpu_ns.saturating_add(left_ns);
            left_ns = cpu_ns % period_ns;
            let ticks = (cpu_ns / period_ns).min(MAX_TICKS);
            profile.add(&Stack { labels: labels.clone(), frames }, ticks);
        }
        profiles
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::model::{TRUNCATED, placeholder_labels};

    #[test]
    fn samples_of_another_frequency_keep_their_time() {
        let stacks = Vec::from_iter((0..100).map(|at| (format!("a;f{at}"), 1)));
        let samples =
            Samples { period_ns: 655, ..crate::model::made_up::samples(Span::default(), &stacks) };
        assert_eq!(Profile::of_samples(&samples, usize::MAX).ticks(), 153);
    }

    #[test]
    fn every_kind_of_frame_comes_back_as_it_was() {
        let binary = Arc::new(Binary { path: "/bin/a".into(), build_id: "ab12".into() });
        let frames = [
            TRUNCATED.clone(),
            Frame::new("main\n", FrameKind::Native(Code::at(&binary, 16, None))),
            Frame::unnamed(Code { stripped: true, ..Code::at(&binary, 32, None) }),
            Frame::new("each", FrameKind::Source { file: "a.rb".into(), line: 7 }),
            Frame::new("jitted", FrameKind::GENERATED),
            Frame::new("read", FrameKind::Kernel),
        ];
        let stack = Stack { labels: placeholder_labels("a"), frames: frames.into() };
        let mut profile = Profile::new(Duration::from_secs(1) / 19, usize::MAX);
        profile.add(&stack, 3);
        let back = Profile::of_samples(&profile.to_samples(usize::MAX), usize::MAX);
        assert_eq!(
            (Vec::from_iter(back.stacks()), back.period),
            (vec![(&stack, 3)], profile.period)
        );
    }
}
