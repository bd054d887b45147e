//! Indents and colours JSON without parsing its values, so numbers and key order stay as published.

use std::borrow::Cow;

use tidemill_queue_core::Json;

const MOST_BYTES: usize = 64 << 10;
const MOST_PIECES: usize = 10_000;
const DEEPEST_INDENT: usize = 24;

pub(super) struct Highlighted<'a> {
    /// A CSS class, empty for punctuation, and the text.
    pub(super) pieces: Vec<(&'static str, Cow<'a, str>)>,
    /// The value is too long to show in full.
    pub(super) clipped: bool,
}

pub(super) fn json(value: &Json) -> Highlighted<'_> {
    let whole = value.as_str();
    let mut rest = whole[..whole.floor_char_boundary(MOST_BYTES)].trim();
    let (mut pieces, mut depth) = (Vec::new(), 0_usize);
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(DEEPEST_INDENT)));

    while !rest.is_empty() && pieces.len() < MOST_PIECES {
        let (token, after) = rest.split_at(token_length(rest));
        rest = after.trim_start();
        pieces.push(match token {
            "{" | "[" if rest.starts_with(['}', ']']) => {
                let closer;
                (closer, rest) = (&rest[..1], rest[1..].trim_start());
                ("", format!("{token}{closer}").into())
            }
            "{" | "[" => {
                depth += 1;
                ("", format!("{token}{}", new_line(depth)).into())
            }
            "}" | "]" => {
                depth = depth.saturating_sub(1);
                ("", format!("{}{token}", new_line(depth)).into())
            }
            "," => ("", format!(",{}", new_line(depth)).into()),
            ":" => ("", ": ".into()),
            _ if rest.starts_with(':') => ("key", token.into()),
            _ if token.starts_with('"') => ("string", token.into()),
            _ => ("literal", token.into()),
        });
    }
    Highlighted { pieces, clipped: !rest.is_empty() || whole.len() > MOST_BYTES }
}

fn token_length(text: &str) -> usize {
    const PUNCTUATION: [char; 6] = ['{', '}', '[', ']', ',', ':'];
    if text.starts_with(PUNCTUATION) {
        return 1;
    }
    if !text.starts_with('"') {
        return text.find(|it: char| it.is_whitespace() || PUNCTUATION.contains(&it)).unwrap_or(text.len());
    }
    let mut escaped = false;
    let closing = text.bytes().skip(1).position(|byte| {
        let ends = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        ends
    });
    closing.map_or(text.len(), |position| position + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> (String, bool) {
        let value = Json::from_stored(text.to_owned());
        let highlighted = json(&value);
        (highlighted.pieces.iter().map(|(_, text)| &**text).collect(), highlighted.clipped)
    }

    #[test]
    fn values_are_indented_and_left_as_written() {
        let (text, clipped) = shown(r#"{"z" : [12345678901234567890123, 1.50,{ }],"a":"q\",\\"}"#);
        let lines = [
            "{",
            r#"  "z": ["#,
            "    12345678901234567890123,",
            "    1.50,",
            "    {}",
            "  ],",
            r#"  "a": "q\",\\""#,
            "}",
        ];
        assert_eq!((text, clipped), (lines.join("\n"), false));
    }

    #[test]
    fn huge_and_deep_values_are_clipped() {
        for text in [format!("\"{}\"", "é".repeat(500_000)), "[".repeat(500_000)] {
            let (text, clipped) = shown(&text);
            assert!(clipped && text.len() < 600_000);
        }
    }
}
