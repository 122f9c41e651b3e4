//! Where in a text its final answer stands.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::expression::Expression;

const BOXES: [&str; 2] = [r"\boxed", r"\fbox"];
const HASHES: &str = "####";
/// An unmarked answer is looked for only this near the end, which bounds the time that the search takes.
const PROSE_BYTES: usize = 4096;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// What may stand between boxes that together make one answer.
static BETWEEN_BOXES: LazyLock<Regex> = LazyLock::new(|| {
    let space = r"(?:[ $]|\\[() ,;]|\\q?quad)*";
    let joint = r"(?:,|,? ?(?:and|or)|,?\\text\{ *(?:and|or) *\})";
    let name = r"(?:[a-zA-Z](?:_\{?\w\}?)? *=)?";
    pattern(&format!("^{space}{joint}?{space}{name}{space}$"))
});
/// Special tokens, tags, GSM8K's notes for a calculator, and headings that number a step.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)<\|[^<>\s]*\|>|</?[a-z_]{2,}>|</s>|<<[^<>\n]*>>|^#+ +\**(?:(?:Step|Part|Case) [0-9]+|[0-9]+[.)] )",
    )
});
/// As in "2 Adding them up", which would otherwise be a number and its unit.
static TITLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b[A-Z][a-z]{2,}"));
static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\banswer(?: is\b|\**:|\**\n)[\s:*]*"));
/// Inline or displayed LaTeX.
static LATEX: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?s:\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\$(?:\\.|[^$\\\n])+\$)"));
static PROSE_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[ (])[a-zA-Z]{3,}(?:$|[ ,.)])"));
static TEXT: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(?:text|mbox|mathrm)[a-z]*\{[^{}]*\}"));
/// Mathematics without LaTeX's dollars: operands, joined by operators.
static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"\\[a-zA-Z]+ | (?: sqrt | pi | sin | cos | tan | ln | log | [a-zA-Z] ) (?-u:\b)";
    let number = r"[0-9]+ \ (?: [0-9]+/[0-9]+ | \\[dt]?frac ) | [.,:]? [0-9]+ [a-zA-Z]*";
    let number = format!(r"[1-9][0-9]{{0,2}} (?: [\ \u{{a0}}\u{{202f}}] [0-9]{{3}} )+ (?-u:\b) | {number}");
    let bracketed = format!(r"[(\[] (?: {name} | [-+*/^,.\ 0-9{{}}√π∞] )+ [)\]]");
    let braced = r"\{ (?: [^{}\n] | \{ (?: [^{}\n] | \{[^{}\n]*\} )* \} )* \}";
    let operand =
        format!(r"[-−]? (?: {name} | {number} | {bracketed} | {braced} | \\?[\p{{Sc}}%] | [_^√π∞²³°!] )+");
    let operator = r"(?: [-−+*/×÷±] | \\times | \\cdot | \\pm )";
    let scale = r"\ (?: thousand | million | billion | trillion | percent ) (?-u:\b)";
    pattern(&format!(
        r"(?x) ^ {operand} (?: (?: {operator} | \ {operator}\  ) {operand} | ,?\ or\ -?[0-9.]*[0-9] )* (?: {scale} )?"
    ))
});
/// A hyphen after a word or a number is no minus sign.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:\B[-−]\p{Sc}?)?(?:[0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+)(?:\.[0-9]+)?(?:/[0-9]+)?")
});
/// Such as "10-12", "400m" and "72Mb", which are no difference and no products.
static RANGE_OR_UNIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[0-9]+-[0-9]+|[0-9.,]+(?:[mgshL]|[a-z]*[A-Z][a-zA-Z]+))$"));

/// `None` if the reasoning never ends.
pub(super) fn after_reasoning(text: &str) -> Option<&str> {
    let rest = text.rsplit_once("</think>").map_or(text, |(_, rest)| rest);
    (!rest.contains("<think>")).then_some(rest)
}

/// In the last box or `<answer>` tags, or else after `####`.
pub(super) fn marked(text: &str) -> Option<Expression> {
    let Some((inside, after)) = last_tags(text) else { return in_boxes(text).or_else(|| after_hashes(text)) };
    in_boxes(after).or_else(|| in_boxes(inside)).or_else(|| Some(in_tags(inside)))
}

/// Boxes that end the text side by side, as in "\boxed{1} or \boxed{2}", are read as a list.
fn in_boxes(text: &str) -> Option<Expression> {
    let mut boxes = closed_boxes(text);
    let mut first = boxes.pop()?;
    let mut contents = vec![&text[first.contents.clone()]];
    while let Some(before) = boxes.pop()
        && text
            .get(before.contents.end + 1..first.start)
            .is_some_and(|between| BETWEEN_BOXES.is_match(between))
    {
        contents.push(&text[before.contents.clone()]);
        first = before;
    }
    contents.reverse();
    contents.dedup();
    Some(Expression::read(&contents.join(", ")))
}

struct Boxed {
    start: usize,
    contents: Range<usize>,
}

/// In the order in which they close.
fn closed_boxes(text: &str) -> Vec<Boxed> {
    let mut open = Vec::new();
    let mut boxes = Vec::new();
    for (at, brace) in text.match_indices(['{', '}']).filter(|&(at, _)| !text[..at].ends_with('\\')) {
        if brace == "{" {
            open.push(at);
        } else if let Some(opening) = open.pop()
            && let Some(before) =
                BOXES.iter().find_map(|name| text[..opening].trim_end_matches(' ').strip_suffix(name))
        {
            boxes.push(Boxed { start: before.len(), contents: opening + 1..at });
        }
    }
    boxes
}

/// What the last `<answer>` tags enclose, and what follows them.
fn last_tags(text: &str) -> Option<(&str, &str)> {
    let (before, after) = text.rsplit_once("</answer>")?;
    Some((before.rsplit_once("<answer>")?.1, after))
}

fn in_tags(inside: &str) -> Expression {
    let whole = Expression::read(inside);
    let is_word = !inside.trim().contains(char::is_whitespace);
    if whole.has_value() || is_word { whole } else { in_prose(inside).unwrap_or(whole) }
}

/// GSM8K's mark is also how Markdown starts a heading. It counts if a value follows, or one last word.
fn after_hashes(text: &str) -> Option<Expression> {
    let rest = MARKUP.replace_all(text.rsplit_once(HASHES)?.1.trim(), "");
    let (line, body) = rest.split_once('\n').unwrap_or((&rest, ""));
    let expression = Expression::read(line);
    let is_heading = !body.trim().is_empty() && TITLE.is_match(line);
    let is_last_word = !rest.is_empty() && !rest.contains(char::is_whitespace);
    ((expression.has_value() && !is_heading) || is_last_word).then_some(expression)
}

/// What follows the last "answer is" or "Answer:" if that is mathematics, or else the last mathematics.
pub(super) fn in_prose(text: &str) -> Option<Expression> {
    let start = text.ceil_char_boundary(text.len().saturating_sub(PROSE_BYTES));
    let text = MARKUP.replace_all(&text[start..], " ");
    let pieces = pieces(&text);
    let announced = ANNOUNCEMENT.find_iter(&text).last().and_then(|announcement| {
        let mut index = pieces.iter().position(|piece| piece.start == announcement.end())?;
        // In "the answer is 3 + 4 = 7", the result takes the place of the sum.
        while pieces.get(index + 1).is_some_and(|next| text[pieces[index].end()..next.start].trim() == "=") {
            index += 1;
        }
        // Not "the answer is a prime".
        (pieces[index].text != "a").then(|| with_alternatives(&text, &pieces[index..]))
    });
    let last = || pieces.iter().rfind(|piece| piece.has_number());
    let last_formula = || pieces.iter().rfind(|piece| piece.is_latex);
    announced.or_else(|| last().or_else(last_formula).map(Piece::read))
}

/// The first piece, unless it starts a choice such as "A, B or C". That is read as a list, and so matches none of them.
fn with_alternatives(text: &str, pieces: &[Piece]) -> Expression {
    let first = pieces[0].read();
    let joints = pieces.windows(2).map(|pair| text[pair[0].end()..pair[1].start].trim());
    let joints = Vec::from_iter(joints.take_while(|joint| [",", "or", ", or"].contains(joint)));
    let choices =
        &pieces[..=joints.iter().rposition(|joint| joint.ends_with("or")).map_or(0, |last| last + 1)];
    if choices.iter().all(|choice| choice.read() == first) {
        return first;
    }
    Expression::read(&Vec::from_iter(choices.iter().map(|choice| choice.text)).join(", "))
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut start = 0;
    while let Some(next) = text[start..].chars().next() {
        let rest = &text[start..];
        let follows_word = text[..start].ends_with(|c: char| c.is_ascii_alphanumeric());
        // Nothing starts within a word, or at a hyphen or a stop that follows one.
        let is_inside_word = follows_word && (next.is_ascii_alphabetic() || "-.".contains(next));
        let latex = latex(rest);
        let may_be_plain = !is_inside_word && !",:".contains(next);
        match latex.or_else(|| PLAIN.find(rest).filter(|_| may_be_plain).map(|plain| plain.as_str())) {
            Some(text) => {
                pieces.push(Piece { start, text, is_latex: latex.is_some() });
                start += text.len();
            }
            None => start += next.len_utf8(),
        }
    }
    pieces
}

/// Dollar signs are also money, as in "$5 and $6", so what they enclose must not be prose.
fn latex(text: &str) -> Option<&str> {
    let found = LATEX.find(text)?.as_str();
    let is_inline = found.starts_with('$') && !found.starts_with("$$");
    let closes_on_a_price = text[found.len()..].starts_with(|next: char| next.is_ascii_digit());
    let is_money = is_inline && (closes_on_a_price || PROSE_WORD.is_match(&TEXT.replace_all(found, "")));
    (!is_money).then_some(found)
}

/// A stretch of prose that may be mathematics.
struct Piece<'a> {
    start: usize,
    text: &'a str,
    is_latex: bool,
}

impl Piece<'_> {
    fn end(&self) -> usize {
        self.start + self.text.len()
    }

    fn has_number(&self) -> bool {
        self.text.contains(|c: char| c.is_ascii_digit() || "π∞".contains(c)) || self.text.contains(r"\pi")
    }

    fn read(&self) -> Expression {
        if self.is_latex {
            return Expression::read(self.text);
        }
        // An exclamation mark ends a sentence more often than it makes a factorial.
        let text = self.text.trim_end_matches('!');
        let whole = Expression::read(text);
        // "10am" is prose with a number in it. "\sqrt{2}^" is broken mathematics, and not 2.
        let is_prose = RANGE_OR_UNIT.is_match(text)
            || !(whole.has_value() || text.contains(['\\', '^', '√', '{', '(', ' ']));
        match NUMBER.find_iter(text).last() {
            Some(number) if is_prose => Expression::read(number.as_str()),
            _ => whole,
        }
    }
}
