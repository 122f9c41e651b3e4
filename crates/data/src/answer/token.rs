//! LaTeX, Unicode and plain mathematics as one kind of tokens, without what only changes their looks.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// Digits, perhaps with a decimal point.
    Number(String),
    Letter(char),
    /// A word of prose, such as a unit.
    Word(String),
    /// An operator, a bracket or a command, by its usual name in LaTeX without the backslash.
    Symbol(String),
}

impl Token {
    pub fn is(&self, name: &str) -> bool {
        matches!(self, Self::Symbol(own) if own == name)
    }
}

/// Other spellings of a symbol. An empty name means that they change only an answer's looks.
const SYNONYMS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "left",
            "right",
            "big",
            "Big",
            "bigg",
            "Bigg",
            "bigl",
            "bigr",
            "Bigl",
            "Bigr",
            "displaystyle",
            "quad",
            "qquad",
        ],
    ),
    ("frac", &["dfrac", "tfrac", "cfrac"]),
    ("binom", &["dbinom", "tbinom"]),
    ("*", &["cdot", "times", "×", "·", "⋅"]),
    ("/", &["div", "÷"]),
    ("-", &["−", "–"]),
    ("^", &["**"]),
    ("<", &["lt"]),
    (">", &["gt"]),
    ("le", &["leq", "leqslant", "≤", "<="]),
    ("ge", &["geq", "geqslant", "≥", ">="]),
    ("ne", &["neq", "≠"]),
    ("approx", &["≈"]),
    ("in", &["∈"]),
    ("cup", &["∪"]),
    ("pm", &["±"]),
    ("pi", &["π"]),
    ("theta", &["θ"]),
    ("infty", &["∞", "inf", "infinity"]),
    ("sqrt", &["√"]),
    ("°", &["degree"]),
    ("%", &["percent"]),
    ("|", &["lvert", "rvert", "vert"]),
    ("(", &["langle"]),
    (")", &["rangle"]),
    (r"\{", &["lbrace"]),
    (r"\}", &["rbrace"]),
    ("emptyset", &["varnothing", "∅"]),
    (",", &["and", "or", ";"]),
];
/// Words that are symbols even without a backslash.
const BARE_SYMBOLS: &[&str] = &[
    "sqrt", "pi", "sin", "cos", "tan", "cot", "sec", "csc", "arcsin", "arccos", "arctan", "log", "ln", "exp",
    "inf", "infinity", "percent", "and", "or",
];
/// Outside `\text`, fewer letters than this are a product of variables, unless they are in `SHORT_WORDS`.
const SHORTEST_WORD: usize = 4;
const SHORT_WORDS: &[&str] = &[
    "cm", "mm", "km", "kg", "mg", "ml", "mL", "ft", "in", "yd", "mi", "lb", "lbs", "oz", "hr", "hrs", "min",
    "mph", "day", "per", "sq", "deg", "men", "USD", "st", "nd", "rd", "th",
];
/// These are units in `\text`, or after a space at the very end.
const LETTER_UNITS: [char; 5] = ['m', 'g', 's', 'h', 'L'];
/// What these commands enclose is prose.
const TEXT_COMMANDS: &[&str] = &["text", "textbf", "textit", "textrm", "textnormal", "mbox", "mathrm"];
const FONT_COMMANDS: &[&str] =
    &["mathbf", "mathit", "boldsymbol", "bm", "operatorname", "underline", "boxed", "fbox"];

/// The first alternative that matches is taken.
static LEXEME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xs)
        (?<row> \\\\ (?: \[ [0-9.]+ (?:pt|mm|ex|em) \] )? )
      | (?<ordinal> \^\{ \\text\{ (?:st|nd|rd|th) \}\} )
      | (?<reals> \\mathbb\{R\} | ℝ )
      | (?<looks> \s+ | \\[,;:!\ ()\[\]] | \\?\p{Sc} | ~ )
      | (?<degrees> \^\s*\\circ | \^\s*\{\s*\\circ\s*\} )
      | (?<grouped> [1-9][0-9]{0,2} (?: (?:,(?:\\!\s*)? | \{,\} | \\, | [\ \u{a0}\u{202f}] ) [0-9]{3} )+ (?-u:\b) (?:\.[0-9]+)? )
      | (?<number> [0-9]+(?:\.[0-9]+)? | \.[0-9]+ )
      | (?<time> [aApP]\.[mM]\.? | [aApP][mM](?-u:\b) )
      | \\(?<environment> begin|end) \s* (?: \{[pb]?matrix\} | \{array\} (?: \{[lcr]+\} )? )
      | \\(?<command> [a-zA-Z]+ ) (?<brace> \s*\{ )?
      | (?<letters> [a-zA-Z]+ )
      | \\[{}%] | \*\* | <= | >= | .
    ";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a `{` opened.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Argument,
    Font,
    Text,
}

#[derive(Default)]
struct Lexer {
    tokens: Vec<Token>,
    groups: Vec<Group>,
    open_brackets: usize,
}

pub(super) fn tokenize(text: &str) -> Vec<Token> {
    let text: String = text.chars().map(narrow).collect();
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '*').trim_end_matches(['.', '*']);
    let mut lexer = Lexer::default();
    for found in LEXEME.captures_iter(text) {
        let whole = found.get_match();
        let lexeme = whole.as_str();
        let is = |kind: &str| found.name(kind).is_some();
        if is("degrees") {
            lexer.symbol("°");
        } else if is("row") {
            lexer.symbol(r"\\");
        } else if is("reals") {
            lexer.symbol("reals");
        } else if is("grouped") {
            lexer.grouped_number(lexeme);
        } else if is("number") {
            lexer.tokens.push(Token::Number(lexeme.into()));
        } else if is("time") {
            lexer.symbol(&format!("{}.m.", lexeme[..1].to_lowercase()));
        } else if let Some(environment) = found.name("environment") {
            lexer.symbol(environment.as_str());
        } else if let Some(command) = found.name("command") {
            lexer.command(command.as_str(), is("brace"));
        } else if is("letters") {
            let stands_last = whole.end() == text.len() && text[..whole.start()].ends_with(' ');
            lexer.letters(lexeme, stands_last);
        } else if !is("looks") && !is("ordinal") {
            lexer.punctuation(lexeme);
        }
    }
    lexer.tokens.pop_if(|last| last.is("."));
    lexer.tokens
}

/// The ASCII character for its full-width form, which Chinese and Japanese keyboards type.
fn narrow(character: char) -> char {
    match character {
        '！'..='～' => char::from((u32::from(character) - u32::from('！')) as u8 + b'!'),
        _ => character,
    }
}

/// Whether they follow one another in the alphabet, in some order, as the variables in `abcd` and `xyzw` do.
fn are_neighbours(letters: &str) -> bool {
    let mut sorted = letters.as_bytes().to_vec();
    sorted.sort_unstable();
    sorted.windows(2).all(|pair| pair[0] + 1 == pair[1])
}

impl Lexer {
    fn symbol(&mut self, spelt: &str) {
        let synonym = SYNONYMS.iter().find(|(_, spellings)| spellings.contains(&spelt));
        let name = synonym.map_or(spelt, |(name, _)| name);
        match name {
            "" => return,
            // As in "1, 2, and 3".
            "," if self.tokens.last().is_some_and(|last| last.is(",")) => return,
            "(" | "[" | r"\{" => self.open_brackets += 1,
            ")" | "]" | r"\}" => self.open_brackets = self.open_brackets.saturating_sub(1),
            _ => {}
        }
        self.tokens.push(Token::Symbol(name.into()));
    }

    /// Within brackets, a plain comma separates items, as in `(1,200)`.
    fn grouped_number(&mut self, text: &str) {
        let is_list = self.open_brackets > 0 && !text.contains(['\\', '{', ' ']);
        if !is_list {
            self.tokens
                .push(Token::Number(text.chars().filter(|&c| c.is_ascii_digit() || c == '.').collect()));
            return;
        }
        for item in text.split(',') {
            self.tokens.push(Token::Number(item.into()));
            self.symbol(",");
        }
        self.tokens.pop();
    }

    fn command(&mut self, name: &str, opens_group: bool) {
        let group = match name {
            _ if TEXT_COMMANDS.contains(&name) => Group::Text,
            _ if FONT_COMMANDS.contains(&name) => Group::Font,
            _ => Group::Argument,
        };
        if group == Group::Argument {
            self.symbol(name);
        }
        if opens_group {
            self.open(group);
        }
    }

    fn open(&mut self, group: Group) {
        self.groups.push(group);
        if group == Group::Argument {
            self.symbol("{");
        }
    }

    fn letters(&mut self, letters: &str, stands_last: bool) {
        let is_text = self.groups.last() == Some(&Group::Text);
        let follows_number = matches!(self.tokens.last(), Some(Token::Number(_)));
        let is_word = match letters.len() {
            1 => letters.starts_with(LETTER_UNITS) && (is_text || (stands_last && follows_number)),
            _ if is_text || SHORT_WORDS.contains(&letters) => true,
            length => length >= SHORTEST_WORD && !are_neighbours(letters),
        };
        let is_seconds = letters == "sec" && (is_text || stands_last);
        if BARE_SYMBOLS.contains(&letters) && !is_seconds {
            self.symbol(letters);
        } else if is_word || is_seconds {
            self.tokens.push(Token::Word(letters.to_lowercase()));
        } else {
            self.tokens.extend(letters.chars().map(Token::Letter));
        }
    }

    fn punctuation(&mut self, text: &str) {
        match text {
            "{" => self.open(Group::Argument),
            "}" if self.groups.pop().is_some_and(|group| group != Group::Argument) => {}
            "²" | "³" => {
                self.symbol("^");
                self.tokens.push(Token::Number(if text == "²" { "2" } else { "3" }.into()));
            }
            r"\%" => self.symbol("%"),
            _ => self.symbol(text),
        }
    }
}

/// Equal for tokens that differ only in how their letters are grouped into words.
pub(super) fn spelling(tokens: &[Token]) -> String {
    let spell = |token: &Token| match token {
        Token::Letter(letter) => letter.to_string(),
        Token::Word(word) => word.clone(),
        // The spaces keep "1 2" from being 12.
        Token::Number(text) => format!("{text} "),
        Token::Symbol(name) => format!("\\{name} "),
    };
    tokens.iter().map(spell).collect()
}
