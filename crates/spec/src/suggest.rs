//! Finding the word that an author meant.

use crate::quoted;

/// Comparing costs the product of two lengths, and nothing this long is a mistyped name.
const LONGEST_WORD: usize = 200;

/// Suggestions look no further, so that many faults among many names take linear time.
const MOST_CANDIDATES: usize = 1000;

/// A word without the differences that authors overlook: case, `_`, `-` and spaces.
pub(crate) fn fold(word: &str) -> String {
    let kept = word.chars().take(LONGEST_WORD).filter(|c| !matches!(c, '_' | '-' | ' '));
    kept.map(|c| c.to_ascii_lowercase()).collect()
}

/// The known word that is fewest edits away, if it is at most `allowed` away.
fn within<'a>(word: &str, known: impl Iterator<Item = &'a str>, allowed: usize) -> Option<&'a str> {
    known
        .take(MOST_CANDIDATES)
        .map(|candidate| (fold(candidate), candidate))
        .filter(|(folded, _)| folded.len().abs_diff(word.len()) <= allowed)
        .map(|(folded, candidate)| (strsim::osa_distance(word, &folded), candidate))
        .min_by_key(|&(edits, _)| edits)
        .filter(|&(edits, _)| edits <= allowed)
        .map(|(_, candidate)| candidate)
}

/// The known word of which `word` is almost surely a typo.
pub(crate) fn near_miss<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold(word);
    within(&word, known, if word.len() < 8 { 1 } else { 2 })
}

/// The known word that `word` most resembles or abbreviates, if any is plausible.
pub(crate) fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let word = fold(word);
    within(&word, known.clone(), word.len().div_ceil(3)).or_else(|| {
        let stem = word.trim_end_matches('s');
        known.take(MOST_CANDIDATES).find(|candidate| stem.len() >= 3 && fold(candidate).starts_with(stem))
    })
}

pub(crate) fn did_you_mean(word: &str) -> String {
    format!("did you mean {}?", quoted(word))
}

/// Suggests the nearest known word, or else lists them if they are few.
pub(crate) fn choices<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    const MOST_LISTED: usize = 14;
    nearest(word, known.clone()).map(did_you_mean).or_else(|| {
        let all: Vec<_> = known.take(MOST_LISTED + 1).map(quoted).collect();
        (1..=MOST_LISTED).contains(&all.len()).then(|| format!("expected {}", list(&all, "or")))
    })
}

/// Joins items as a sentence would: `a, b and c`.
pub(crate) fn list(items: &[String], conjunction: &str) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => format!("{} {conjunction} {last}", rest.join(", ")),
        _ => items.concat(),
    }
}
