//! Names and doc strings that are not UTF-8.
//!
//! ONNX is proto2, whose strings may hold any bytes, and exporters on Windows write their code page.
//! Each stray byte becomes `\xNN`, so names that differ go on differing.

use crate::schema::{Field, Layout, MOST_DEPTH};
use prost::encoding::{self, DecodeContext, WireType};

/// A copy of the encoded `message` with its text escaped. `None` if it is malformed, or needs no escapes.
pub fn repaired<M: Layout>(message: &[u8]) -> Option<Vec<u8>> {
    with_escapes(message, M::field, 0).filter(|copy| copy != message)
}

fn with_escapes(mut rest: &[u8], field: fn(u32) -> Field, depth: u32) -> Option<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve(rest.len()).ok()?;
    while !rest.is_empty() {
        let start = rest;
        let (tag, wire) = encoding::decode_key(&mut rest).ok()?;
        let mut value = rest;
        encoding::skip_field(wire, tag, &mut rest, DecodeContext::default()).ok()?;
        let mut content = || encoding::decode_varint(&mut value).ok().map(|length| &value[..length as usize]);
        let changed = match (field(tag), wire, depth) {
            (Field::Text, WireType::LengthDelimited, _) => escaped(content()?).into_bytes(),
            (Field::Message { field, .. }, WireType::LengthDelimited, ..MOST_DEPTH) => {
                with_escapes(content()?, field, depth + 1)?
            }
            _ => {
                copy.extend_from_slice(&start[..start.len() - rest.len()]);
                continue;
            }
        };
        encoding::bytes::encode(tag, &changed, &mut copy);
    }
    Some(copy)
}

/// Text from a file, as aotc shows it.
pub fn escaped(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// The bytes that `text` was escaped from.
#[cfg(unix)]
pub fn unescaped(text: &str) -> Vec<u8> {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let stray =
            piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).filter(|byte| !byte.is_ascii());
        match stray {
            Some(byte) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"\\x", piece.as_bytes()].concat()),
        }
    }
    bytes
}
