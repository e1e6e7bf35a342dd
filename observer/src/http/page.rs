//! Turns a rendering into a response that is cheap to keep for a slow reader.

use super::sizes::{BUFFER_BYTES, HeldBytes};
use anyhow::Result;
use axum::{
    Extension,
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use hyper::{
    HeaderMap,
    body::{Frame, SizeHint},
    header,
};
use std::{
    io::{self, BufWriter, Cursor, Read, Write},
    pin::Pin,
    task::{Context, Poll},
};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Pages that may wait uncompressed. Further ones wait as gzip, at a twentieth of the size, and
/// are inflated as they are read.
static UNCOMPRESSED: Semaphore = Semaphore::const_new(2);

pub type Output<'a> = BufWriter<&'a mut dyn Write>;

pub fn render(
    kind: &'static str,
    gzip: bool,
    render: impl FnOnce(&mut Output) -> Result<()>,
) -> Result<Response> {
    let write = |output: &mut dyn Write| {
        let mut output = BufWriter::with_capacity(32 << 10, output);
        render(&mut output)?;
        anyhow::Ok(output.flush()?)
    };
    let headers = [(header::CONTENT_TYPE, kind), (header::VARY, "accept-encoding")];
    let mut bytes = Vec::new();
    if !gzip && let Ok(permit) = UNCOMPRESSED.try_acquire() {
        write(&mut bytes)?;
        // The permits are what bounds these.
        let (page, held) = (Plain { bytes, _permit: permit }, Extension(HeldBytes(0)));
        return Ok((headers, held, Bytes::from_owner(page)).into_response());
    }
    let mut encoder = GzEncoder::new(&mut bytes, Compression::fast());
    write(&mut encoder)?;
    encoder.finish()?;
    bytes.shrink_to_fit();
    if gzip {
        return Ok((headers, [(header::CONTENT_ENCODING, "gzip")], bytes).into_response());
    }
    Ok((headers, inflating(bytes)).into_response())
}

/// A response with what `gzip` holds, which is inflated as it is read.
pub fn inflating(gzip: Vec<u8>) -> Response {
    // gzip ends with the size of what it holds.
    let left = gzip.last_chunk().map_or(0, |size| u32::from_le_bytes(*size).into());
    let held = Extension(HeldBytes(gzip.len()));
    let decoder = GzDecoder::new(Cursor::new(gzip));
    (held, Body::new(Inflating { decoder, left })).into_response()
}

struct Plain {
    bytes: Vec<u8>,
    _permit: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Plain {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

struct Inflating {
    decoder: GzDecoder<Cursor<Vec<u8>>>,
    left: u64,
}

impl hyper::body::Body for Inflating {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut piece = vec![0; self.left.min(BUFFER_BYTES as u64) as usize];
        self.decoder.read_exact(&mut piece)?;
        self.left -= piece.len() as u64;
        Poll::Ready((!piece.is_empty()).then(|| Ok(Frame::data(piece.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}

pub fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers
        .get_all(header::ACCEPT_ENCODING)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).any(|offer| {
        let (coding, quality) = offer.split_once(';').unwrap_or((offer, ""));
        let refused =
            quality.trim().strip_prefix("q=").is_some_and(|quality| quality.parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !refused
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use http_body_util::BodyExt;

    #[tokio::test]
    async fn a_page_reads_the_same_however_it_waited() {
        let text: String = (0..20_000).map(|line| format!("line {line}\n")).collect();
        let page = |_| render("text/plain", false, |output| Ok(output.write_all(text.as_bytes())?));
        for page in (0..4).map(page).collect::<Result<Vec<_>>>().unwrap() {
            assert!(!page.headers().contains_key(header::CONTENT_ENCODING));
            assert!(page.into_body().collect().await.unwrap().to_bytes() == text);
        }
    }
}
