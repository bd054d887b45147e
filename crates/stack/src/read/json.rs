//! JSON with comments and trailing commas, and no other extensions.

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseErrorKind;
use jsonc_parser::{CollectOptions, ParseOptions, ast, parse_to_ast};

use super::tree::{Entry, Kind, Located, Node, Span, check_depth, lay_out};

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn parse(text: &str) -> Result<Option<Node>, Located> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &OPTIONS).map_err(|error| {
        let span = error.range().start..error.range().end;
        match error.kind() {
            ParseErrorKind::NestingDepthExceeded => Located::too_deep(span),
            kind => Located::syntax(span, format!("invalid JSON: {kind}"), None),
        }
    })?;
    parsed.value.map(|value| convert(value, 0)).transpose()
}

fn span_of(ranged: &impl Ranged) -> Span {
    ranged.start()..ranged.end()
}

fn convert(value: ast::Value, depth: usize) -> Result<Node, Located> {
    let span = span_of(&value);
    check_depth(depth, &span)?;
    let kind = match value {
        ast::Value::Object(object) => {
            let members = object.properties.into_iter().map(|member| {
                let (span, key_span) = (span_of(&member), span_of(&member.name));
                Ok(Entry::member(
                    member.name.into_string(),
                    key_span,
                    convert(member.value, depth + 1)?,
                    span,
                ))
            });
            Kind::Object(lay_out(members.collect::<Result<_, Located>>()?, true).into())
        }
        ast::Value::Array(array) => {
            let items = array.elements.into_iter().enumerate().map(|(index, item)| {
                let span = span_of(&item);
                Ok(Entry::item(index, convert(item, depth + 1)?, span))
            });
            Kind::Array(lay_out(items.collect::<Result<_, Located>>()?, true).into())
        }
        // The parser's own conversion turns a number that is out of range into a string.
        ast::Value::NumberLit(number) => Kind::Scalar(
            number
                .value
                .parse()
                .map_err(|_| Located::syntax(span.clone(), "the number is out of range", None))?,
        ),
        scalar => Kind::Scalar(scalar.into()),
    };
    Ok(Node { span, kind })
}
