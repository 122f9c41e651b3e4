//! Tokens to a value, by recursive descent. Each rule computes its value as it goes.
//!
//! ```text
//! list      = statement { "," statement }
//! statement = union { relation union }
//! union     = ratio { "cup" ratio }
//! ratio     = sum { ":" sum }
//! sum       = product { sign product }
//! product   = signed { [ "*" | "/" ] signed } [ unit ]
//! signed    = { sign } power
//! power     = atom [ "!" ] [ "^" exponent ] [ "%" ] [ "°" ]
//! ```

mod application;
mod group;
mod literal;

use std::f64::consts::{E, PI};
use std::mem;

use num_complex::Complex64;

use super::function::function;
use super::number::Number;
use super::scalar::Scalar;
use super::statement::{Side, statement_of};
use super::token::{Token, spelling};
use super::value::{Relation, Value};

/// Together with the limit on a number's size, these bound the time and the stack that any text can take.
const MOST_TOKENS: usize = 400;
const MOST_DEPTH: usize = 24;

const GREEK: &[&str] = &[
    "alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "rho", "sigma", "tau", "phi",
    "omega",
];
/// The other symbols that may start a factor.
const OPENINGS: &[&str] = &["(", "{", "frac", "sqrt", "binom", "pi", "begin", "lfloor", "lceil"];
const RELATIONS: [(&str, Relation); 7] = [
    ("=", Relation::Equal),
    ("in", Relation::Equal),
    ("ne", Relation::Unequal),
    ("<", Relation::Less),
    ("le", Relation::AtMost),
    (">", Relation::Greater),
    ("ge", Relation::AtLeast),
];
const MULTIPLIERS: [(&str, i64); 4] = [
    ("thousand", 1_000),
    ("million", 1_000_000),
    ("billion", 1_000_000_000),
    ("trillion", 1_000_000_000_000),
];

/// `None` unless all of the tokens make one value.
pub(super) fn parse(tokens: &[Token]) -> Option<Value> {
    if tokens.len() > MOST_TOKENS {
        return None;
    }
    let with_sign = |takes_plus: bool| {
        let rest = tokens.iter().rev().cloned().collect();
        let mut parser = Parser { rest, takes_plus, depth: 0, is_in_function: false, is_in_bars: false };
        parser.list().filter(|_| parser.rest.is_empty())
    };
    let mut items = with_sign(true)?;
    if tokens.iter().any(|token| token.is("pm") || token.is("mp")) {
        // `1 \pm 2` is a list of two.
        let unpacked = |items: Vec<Value>| match items.as_slice() {
            [Value::Set { items, .. }] => items.clone(),
            _ => items,
        };
        items = unpacked(items);
        for item in unpacked(with_sign(false)?) {
            if !items.iter().any(|known| known.matches(&item)) {
                items.push(item);
            }
        }
    }
    if items.len() == 1 { items.pop() } else { Some(Value::Set { items, has_braces: false }) }
}

struct Parser {
    /// The next token is last.
    rest: Vec<Token>,
    /// How `\pm` is read this time.
    takes_plus: bool,
    depth: usize,
    /// There, degrees become radians. Elsewhere they are a unit, and are dropped.
    is_in_function: bool,
    is_in_bars: bool,
}

impl Parser {
    fn peek(&self) -> Option<&Token> {
        self.rest.last()
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.rest.pop_if(|next| next.is(symbol)).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Option<()> {
        self.take(symbol).then_some(())
    }

    fn separated(&mut self, separator: &str, item: fn(&mut Self) -> Option<Value>) -> Option<Vec<Value>> {
        let mut items = vec![item(self)?];
        while self.take(separator) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn list(&mut self) -> Option<Vec<Value>> {
        self.separated(",", Self::statement)
    }

    fn statement(&mut self) -> Option<Value> {
        let mut sides = vec![self.side()?];
        let mut relations = Vec::new();
        loop {
            let relation = RELATIONS.into_iter().find(|(symbol, _)| self.take(symbol));
            match relation {
                Some((_, relation)) => relations.push(relation),
                None if !self.take("approx") => return statement_of(sides, &relations),
                None if relations.is_empty() && sides[0].name.is_some() => relations.push(Relation::Equal),
                // The exact value came first.
                None => {
                    self.side()?;
                    continue;
                }
            }
            sides.push(self.side()?);
        }
    }

    fn side(&mut self) -> Option<Side> {
        if let Some(label) = self.label() {
            return Some(Side::named(label));
        }
        let before = self.rest.clone();
        let mut parts = self.separated("cup", Self::ratio)?;
        let value = if parts.len() == 1 { parts.pop()? } else { Value::Union(parts) };
        let tokens: Vec<Token> = before.into_iter().skip(self.rest.len()).rev().collect();
        Some(Side::new(value, &tokens))
    }

    /// Words or an angle before an equals sign, as in `\text{area} = 6` and `\angle ABC = 30`.
    fn label(&mut self) -> Option<String> {
        let starts_one = matches!(self.peek()?, Token::Word(_)) || self.peek()?.is("angle");
        let is_part = |token: &Token| matches!(token, Token::Word(_) | Token::Letter(_)) || token.is("angle");
        let end = self.rest.iter().rposition(|token| !is_part(token))?;
        let is_label = starts_one && self.rest[end].is("=");
        is_label.then(|| spelling(&Vec::from_iter(self.rest.drain(end + 1..).rev())))
    }

    fn ratio(&mut self) -> Option<Value> {
        let mut terms = self.separated(":", Self::sum)?;
        if terms.len() == 1 {
            return terms.pop();
        }
        terms.into_iter().map(Value::scalar).collect::<Option<_>>().map(Value::Ratio)
    }

    fn sum(&mut self) -> Option<Value> {
        let mut sum = self.product()?;
        while let Some(is_plus) = self.sign() {
            let operation = if is_plus { Number::add } else { Number::subtract };
            sum = Value::Scalar(sum.scalar()?.combine(&self.product()?.scalar()?, operation)?);
        }
        Some(sum)
    }

    /// Whether the sign that comes next, if one does, is a plus.
    fn sign(&mut self) -> Option<bool> {
        let signs = [("+", true), ("-", false), ("pm", self.takes_plus), ("mp", !self.takes_plus)];
        signs.into_iter().find(|(symbol, _)| self.take(symbol)).map(|(_, is_plus)| is_plus)
    }

    fn product(&mut self) -> Option<Value> {
        let mut product = self.signed()?;
        loop {
            let divides = self.take("/");
            let operation = if divides {
                Number::divide
            } else if self.take("*") || self.starts_factor() {
                Number::multiply
            } else {
                return self.with_unit(product);
            };
            let left = product.scalar()?;
            let apply = |right: Value| Some(Value::Scalar(left.combine(&right.scalar()?, operation)?));
            product = match self.signed()? {
                Value::Matrix(rows) if !divides => {
                    let scale = |row: Vec<Value>| row.into_iter().map(apply).collect();
                    Value::Matrix(rows.into_iter().map(scale).collect::<Option<_>>()?)
                }
                right => apply(right)?,
            };
        }
    }

    /// A number does only in a power or a factorial: "1 2" is not a product.
    fn starts_factor(&self) -> bool {
        match self.peek() {
            Some(Token::Letter(_)) => true,
            Some(Token::Number(_)) => {
                self.rest.iter().nth_back(1).is_some_and(|next| next.is("^") || next.is("!"))
            }
            Some(Token::Symbol(name)) => {
                let name = name.as_str();
                let opens_bars = name == "|" && !self.is_in_bars;
                OPENINGS.contains(&name) || GREEK.contains(&name) || function(name).is_some() || opens_bars
            }
            _ => false,
        }
    }

    /// Drops words such as "square feet" or "m/s^2" after a value.
    fn with_unit(&mut self, mut value: Value) -> Option<Value> {
        while let Some(Token::Word(word)) = self.rest.pop_if(|next| matches!(next, Token::Word(_))) {
            if let Some(&(_, factor)) = MULTIPLIERS.iter().find(|(name, _)| *name == word) {
                value =
                    Value::Scalar(value.scalar()?.map(|number| number.multiply(&Number::integer(factor)))?);
            }
            if self.take("^") {
                self.argument()?;
            }
            self.take(".");
            if matches!(self.rest.as_slice(), [.., Token::Word(_), slash] if slash.is("/")) {
                self.rest.pop();
            }
        }
        Some(value)
    }

    fn signed(&mut self) -> Option<Value> {
        let mut is_negated = false;
        while let Some(is_plus) = self.sign() {
            is_negated ^= !is_plus;
        }
        Some(match self.power()? {
            value if !is_negated => value,
            Value::Infinity { is_negative } => Value::Infinity { is_negative: !is_negative },
            Value::Percentage(percentage) => Value::Percentage(percentage.negate()?),
            value => Value::Scalar(value.scalar()?.negate()?),
        })
    }

    fn power(&mut self) -> Option<Value> {
        let mut value = self.atom()?;
        if self.take("!") {
            value = Value::Scalar(value.scalar()?.map(Number::factorial)?);
        }
        if self.take("^") {
            let exponent = self.exponent()?;
            value = Value::Scalar(value.scalar()?.combine(&exponent, Number::power)?);
        }
        if self.take("%") {
            value = Value::Percentage(value.scalar()?);
        }
        if self.take("°") {
            if self.is_in_function {
                value = Value::Scalar(value.scalar()?.combine(&real(PI / 180.0)?, Number::multiply)?);
            }
            self.rest.pop_if(|next| matches!(next, Token::Letter('C' | 'F')));
        }
        Some(value)
    }

    fn exponent(&mut self) -> Option<Scalar> {
        let is_negative = self.take("-");
        let size = self.operand()?;
        if is_negative { size.negate() } else { Some(size) }
    }

    /// `2^10` and `√12` mean the whole number, whatever TeX would make of them.
    fn operand(&mut self) -> Option<Scalar> {
        match self.rest.pop_if(|next| matches!(next, Token::Number(_))) {
            Some(Token::Number(digits)) => Scalar::decimal(&digits),
            _ => self.atom()?.scalar(),
        }
    }

    /// All recursion passes through here.
    fn atom(&mut self) -> Option<Value> {
        if self.depth == MOST_DEPTH {
            return None;
        }
        self.depth += 1;
        let value = match self.rest.pop()? {
            Token::Number(digits) => self.number(&digits),
            Token::Letter(letter) => self.variable(&letter.to_string()),
            Token::Symbol(name) => self.after_symbol(&name),
            Token::Word(_) => None,
        };
        self.depth -= 1;
        value
    }

    /// As in TeX, an argument without braces is one character: `\frac12` is a half.
    fn argument(&mut self) -> Option<Scalar> {
        if let Some(Token::Number(digits)) = self.rest.last_mut() {
            let first = digits.remove(0);
            if digits.is_empty() {
                self.rest.pop();
            }
            return Some(Number::integer(first.to_digit(10)?.into()).into());
        }
        self.atom()?.scalar()
    }

    /// The text of a subscript, if one comes next.
    fn subscript(&mut self) -> Option<String> {
        self.expect("_")?;
        if !self.take("{") {
            return Some(spelling(&[self.rest.pop()?]));
        }
        let end = self.rest.iter().rposition(|token| token.is("}"))?;
        let tokens: Vec<Token> = self.rest.drain(end..).skip(1).rev().collect();
        Some(spelling(&tokens))
    }

    fn variable(&mut self, name: &str) -> Option<Value> {
        Some(Value::Scalar(match (name, self.subscript()) {
            (_, Some(subscript)) => Scalar::variable(&format!("{name}_{subscript}")),
            ("e", None) => real(E)?,
            ("i", None) => Number::approximate(Complex64::I)?.into(),
            _ => Scalar::variable(name),
        }))
    }

    fn after_symbol(&mut self, name: &str) -> Option<Value> {
        let scalar = match name {
            "(" | "[" => return self.bracketed(name == "["),
            "{" => return self.braced(),
            r"\{" if self.take(r"\}") => return Some(Value::Set { items: Vec::new(), has_braces: true }),
            "emptyset" => return Some(Value::Set { items: Vec::new(), has_braces: true }),
            r"\{" => {
                let items = self.list()?;
                return self.take(r"\}").then_some(Value::Set { items, has_braces: true });
            }
            "begin" => return self.matrix(),
            "reals" => {
                let items = [true, false].map(|is_negative| Value::Infinity { is_negative }).into();
                return Some(Value::Bracketed { is_closed: [false, false], items });
            }
            "infty" => return Some(Value::Infinity { is_negative: false }),
            _ if GREEK.contains(&name) => return self.variable(name),
            "pi" => real(PI)?,
            "frac" => self.argument()?.combine(&self.argument()?, Number::divide)?,
            "binom" => self.argument()?.combine(&self.argument()?, Number::choose)?,
            "sqrt" => self.root()?,
            "lfloor" => self.enclosed("rfloor")?.scalar()?.map(Number::floor)?,
            "lceil" => self.enclosed("rceil")?.scalar()?.negate()?.map(Number::floor)?.negate()?,
            "|" => {
                let was_in_bars = mem::replace(&mut self.is_in_bars, true);
                let inner = self.enclosed("|");
                self.is_in_bars = was_in_bars;
                inner?.scalar()?.map(Number::absolute)?
            }
            _ => self.application(name)?,
        };
        Some(Value::Scalar(scalar))
    }
}

fn real(value: f64) -> Option<Scalar> {
    Number::approximate(value).map(Scalar::from)
}
