//! The final answer of a worked problem, in a form in which equal values are equal.

use std::sync::LazyLock;

use regex::Regex;

const BOXED: &str = r"\boxed";
const HASHES: &str = "####";
/// Thousands may be set off by commas.
const DECIMAL: &str = r"(?:(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+)";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A number in prose. A hyphen after a word or number is no minus sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let fraction = format!(r"\\[dt]?frac\{{-?{DECIMAL}\}}\{{{DECIMAL}\}}|{DECIMAL}(?:/{DECIMAL})?");
    pattern(&format!(r"(?:\B[-−]\\?\p{{Sc}}?)?(?:{fraction})"))
});
/// What changes how an answer looks, and not what it is.
static DRESSING: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\\(?:left|right)\b|\\[,;:! ]|\\?\p{Sc}|\\[()\[\]]|\*\*|\s"));
static TEXT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}"));
/// Without dressing: a sign, a decimal or fraction, and perhaps a unit.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = format!(
        r"({DECIMAL})(?:/({DECIMAL}))?|\\frac\{{(-?{DECIMAL})\}}\{{({DECIMAL})\}}|\\frac([0-9])([0-9])"
    );
    pattern(&format!(
        r"^([-+]?)(?:{forms})(?:\\?%|°|\^\{{?\\circ\}}?|\\(?:text|mathrm|mbox)\{{[^{{}}0-9]*\}})?$"
    ))
});

#[derive(Clone, Debug)]
pub enum Answer {
    Number(f64),
    /// Compared as it is spelt.
    Expression(String),
}

impl PartialEq for Answer {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // Dividing rounds, so 0.1/0.4 needn't be exactly 0.25.
            (Self::Number(a), Self::Number(b)) => (a - b).abs() <= 2.0 * f64::EPSILON * a.abs().max(b.abs()),
            (Self::Expression(a), Self::Expression(b)) => a == b,
            _ => false,
        }
    }
}

impl Answer {
    /// The last `\boxed{}`, else what follows the last `####`, else the last number.
    pub fn in_response(text: &str) -> Option<Self> {
        Self::marked(text).or_else(|| NUMBER.find_iter(text).last().map(|number| Self::read(number.as_str())))
    }

    /// An answer that may have its working before it, if it is marked.
    pub fn given_as(text: &str) -> Self {
        Self::marked(text).unwrap_or_else(|| Self::read(text))
    }

    /// Prose is read as a response is. A solution with no words in it is the answer itself.
    pub fn of_solution(text: &str) -> Self {
        let is_prose =
            text.split_whitespace().any(|word| word.len() > 1 && word.chars().all(char::is_alphabetic));
        Self::in_response(text).filter(|_| is_prose).unwrap_or_else(|| Self::given_as(text))
    }

    fn marked(text: &str) -> Option<Self> {
        last_box(text).map(Self::read).or_else(|| {
            let line = text.rsplit_once(HASHES)?.1.lines().find(|line| !line.trim().is_empty())?;
            // As in "#### 72 clips".
            let mut numbers = NUMBER.find_iter(line);
            let has_words = line
                .split_whitespace()
                .any(|word| word.chars().filter(|c| c.is_alphabetic()).count() > 2 && !word.contains('\\'));
            match (numbers.next(), numbers.next()) {
                (Some(only), None) if has_words => Some(Self::read(only.as_str())),
                _ => Some(Self::read(line)),
            }
        })
    }

    fn read(text: &str) -> Self {
        let spelt = text
            .replace("{,}", ",")
            .replace('−', "-")
            .replace(r"\dfrac", r"\frac")
            .replace(r"\tfrac", r"\frac");
        let bare = DRESSING.replace_all(&spelt, "");
        let bare = bare.trim_end_matches('.');
        let unwrapped = TEXT.replace_all(bare, "$1");
        // "1 2" is not 12, nor "3 1/2" 31/2.
        let is_several = NUMBER
            .find_iter(text)
            .zip(NUMBER.find_iter(text).skip(1))
            .any(|(a, b)| text[a.end()..b.start()].trim().is_empty());
        match value(bare).or_else(|| value(&unwrapped)).filter(|_| !is_several) {
            Some(number) => Self::Number(number),
            None => Self::Expression(unwrapped.into_owned()),
        }
    }
}

fn value(text: &str) -> Option<f64> {
    let found = VALUE.captures(text)?;
    let mut terms =
        found.iter().skip(2).flatten().map(|term| term.as_str().replace(',', "").parse::<f64>().ok());
    let size = terms.next()?? / terms.next().unwrap_or(Some(1.0))?;
    // Past this, neighbouring whole numbers would count as equal; they are compared as they are spelt.
    (size.abs() < 1e15).then_some(if &found[1] == "-" { -size } else { size })
}

/// The contents of the last `\boxed{…}` that is closed.
fn last_box(text: &str) -> Option<&str> {
    let (mut open, mut last): (Vec<usize>, Option<(usize, usize)>) = (Vec::new(), None);
    for (at, brace) in text.match_indices(['{', '}']).filter(|&(at, _)| !text[..at].ends_with('\\')) {
        if brace == "{" {
            open.push(at);
        } else if let Some(start) =
            open.pop().filter(|&start| text[..start].trim_end_matches(' ').ends_with(BOXED))
        {
            last = last.max(Some((start + 1, at)));
        }
    }
    last.map(|(start, end)| &text[start..end])
}
