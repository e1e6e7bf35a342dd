//! `observer profile --since`: the samples that history has.

use super::{Args, SIZE_MAX};
use crate::{
    commands::past,
    model::{Invalid, Span},
    profile::{
        Profile,
        output::{self, Comparison, Format, Rendered},
    },
    text::{self, times},
};
use anyhow::{Context, Result, bail};

pub fn recall(args: &Args) -> Result<()> {
    let clock = past::clock();
    let span = clock.window(args.since.as_deref(), args.until.as_deref(), 0)?;
    let earlier =
        args.against.as_deref().map(|against| clock.shifted(span, against)).transpose()?;
    if earlier.is_some() && args.output.iter().any(|(_, format)| *format == Format::Pprof) {
        let cure = "give -o an .svg or .folded file, or write each window for `pprof -diff_base`";
        bail!(Invalid(format!("pprof has no form for a difference: {cure}")));
    }
    let (drafts, archive, max_size) = (args.drafts()?, args.place.archive()?, SIZE_MAX as usize);
    let read = |span: Span| {
        let samples = archive.samples(span, &args.filter())?;
        let (covered, sampled) = (times::span(samples.span), text::duration(samples.sampled_ns));
        anyhow::Ok((
            Profile::of_samples(&samples, max_size),
            format!("{covered}, sampled for {sampled}\n"),
        ))
    };
    let (profile, when) = read(span)?;
    let ticks = profile.ticks();
    if let Some(earlier) = earlier {
        let (before, then) = read(earlier).context("cannot read the window of --against")?;
        if earlier.overlaps(span) {
            tracing::warn!(
                "the two windows overlap: give --against a time that is further from --since"
            );
        }
        let comparison = Comparison::new(before, profile);
        let summary = format!("{when}against {then}{}", comparison.summary());
        return args.publish(drafts, (summary, ticks), |format| comparison.render(format));
    }
    let summary = match ticks {
        0 => "No samples: check that any filters select what `observer report` shows.\n".to_owned(),
        _ => output::summary(&profile),
    };
    args.publish(drafts, (when + &summary, ticks), |format| {
        Ok(Rendered { format, gzip: format.render(profile.clone(), max_size, max_size)? })
    })
}
