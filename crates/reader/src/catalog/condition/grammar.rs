//! The grammar of `where`.
//!
//! ```text
//! any        = all ("or" all)*
//! all        = term ("and" term)*
//! term       = "not" term | comparison | "(" any ")"
//! comparison = keys operator values | keys ["not"] "in" values
//! ```
//!
//! A name or a value needs no quotes and may have spaces, so the grammar has to keep what it does not understand from
//! passing for a value. A bare value therefore ends at any word or mark that could be part of a test.

use std::str::FromStr;

use winnow::Parser;
use winnow::ascii::{Caseless, multispace0, multispace1};
use winnow::combinator::{
    alt, delimited, eof, fail, not, opt, peek, preceded, repeat, separated, terminated,
};
use winnow::error::EmptyError;
use winnow::token::{none_of, one_of, take_till, take_while};

use super::comparison::{Comparison, OPERATORS, Orders};
use super::tree::{Condition, Logic};

type Parsed<T> = Result<T, EmptyError>;

/// The most brackets and negations around a comparison.
const MAX_DEPTH: usize = 32;
const OPERATOR_MARKS: &str = "<>=!";
const BRACKETS: &str = "()[]{}";
const QUOTES: &str = "'\"`‘’“”";
/// The words that end a bare name, and those that also end a bare value. A name such as `time in ms` is common.
const CONNECTIVES: &[&str] = &["and", "or", "&", "|"];
const KEYWORDS: &[&str] = &["and", "or", "&", "|", "not", "in", "is", "like", "between", "xor"];
const USAGE: &str = "expected tests such as day>=2026-01-01 or device in p1,p2, joined by and, or, not and up to 32 brackets; put quotes around a name or a value that has a comma, a bracket, an operator or one of those words";

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut whole = terminated(|input: &mut &str| any(input, 0), multispace0);
        let logic = whole.parse(text).map_err(|error| match text[error.offset()..].trim() {
            rest if rest.is_empty() || rest == text.trim() => USAGE.to_owned(),
            rest => format!("'{rest:.60}' is not understood; {USAGE}"),
        })?;
        Ok(Self::new(logic))
    }
}

/// A `word` that no letter follows.
fn keyword<'a>(word: &'static str) -> impl Parser<&'a str, &'a str, EmptyError> {
    let boundary = alt((multispace1.void(), one_of(['(', '[', '{', '\'', '"']).void(), eof.void()));
    delimited(multispace0, Caseless(word), peek(boundary))
}

fn mark<'a>(text: &'static str) -> impl Parser<&'a str, &'a str, EmptyError> {
    preceded(multispace0, text)
}

fn joined(
    mut parts: Vec<Logic<Comparison>>,
    by: fn(Vec<Logic<Comparison>>) -> Logic<Comparison>,
) -> Logic<Comparison> {
    if parts.len() == 1 { parts.remove(0) } else { by(parts) }
}

fn any(input: &mut &str, depth: usize) -> Parsed<Logic<Comparison>> {
    let or = alt((keyword("or"), mark("||"), mark("|")));
    Ok(joined(separated(1.., |input: &mut &str| all(input, depth), or).parse_next(input)?, Logic::Any))
}

fn all(input: &mut &str, depth: usize) -> Parsed<Logic<Comparison>> {
    let and = alt((keyword("and"), mark("&&"), mark("&")));
    Ok(joined(separated(1.., |input: &mut &str| term(input, depth), and).parse_next(input)?, Logic::All))
}

fn term(input: &mut &str, depth: usize) -> Parsed<Logic<Comparison>> {
    if depth > MAX_DEPTH {
        return fail(input);
    }
    // A column may be called `not`, but then no other name follows it.
    let negation = terminated(keyword("not"), not(alt((keyword("in").void(), operator.void()))));
    if opt(negation).parse_next(input)?.is_some() {
        return term(input, depth + 1).map(Logic::negated);
    }
    let bracketed = delimited(mark("("), |input: &mut &str| any(input, depth + 1), mark(")"));
    alt((by_operator.map(Logic::Test), by_list.map(Logic::Test), bracketed)).parse_next(input)
}

fn operator(input: &mut &str) -> Parsed<Orders> {
    let symbol = preceded(multispace0, take_while(1.., |mark| OPERATOR_MARKS.contains(mark)));
    let known =
        |symbol: &str| OPERATORS.iter().find(|(known, _)| *known == symbol).map(|(_, passing)| *passing);
    symbol.verify_map(known).parse_next(input)
}

/// `load>=10`, or `year,month>=2025,12`.
fn by_operator(input: &mut &str) -> Parsed<Comparison> {
    let keys = alt((in_brackets(items(CONNECTIVES)), items(CONNECTIVES))).parse_next(input)?;
    let passing = operator(input)?;
    let tuple = in_brackets(items(KEYWORDS)).verify(|values: &[String]| values.len() > 1);
    let bound = alt((tuple, items(KEYWORDS)))
        .verify(|values: &[String]| values.len() == keys.len())
        .parse_next(input)?;
    Ok(Comparison { keys, passing, bounds: vec![bound] })
}

/// `device in p1,p2`, or `(a, b) not in ((1, 2), (3, 4))`.
fn by_list(input: &mut &str) -> Parsed<Comparison> {
    let keys = alt((in_brackets(items(KEYWORDS)), items(KEYWORDS))).parse_next(input)?;
    let is_negated = terminated(opt(keyword("not")), keyword("in")).parse_next(input)?.is_some();
    let tuples = || {
        let tuple = in_brackets(items(KEYWORDS)).verify(|values: &[String]| values.len() == keys.len());
        separated(1.., tuple, mark(",")).map(|tuples: Vec<Vec<String>>| tuples.concat())
    };
    let values = alt((tuples(), in_brackets(tuples()), in_brackets(items(KEYWORDS)), items(KEYWORDS)))
        .verify(|values: &[String]| values.len().is_multiple_of(keys.len()))
        .parse_next(input)?;
    let mut bounds = Vec::from_iter(values.chunks(keys.len()).map(<[String]>::to_vec));
    bounds.sort();
    bounds.dedup();
    Ok(Comparison { keys, passing: if is_negated { Orders::UNEQUAL } else { Orders::EQUAL }, bounds })
}

/// What stands between a pair of brackets. Python ends a tuple of one item with a comma.
fn in_brackets<'a, T>(mut inner: impl Parser<&'a str, T, EmptyError>) -> impl Parser<&'a str, T, EmptyError> {
    move |input: &mut &'a str| {
        let closing =
            alt((mark("(").value(")"), mark("[").value("]"), mark("{").value("}"))).parse_next(input)?;
        terminated(inner.by_ref(), (opt(mark(",")), mark(closing))).parse_next(input)
    }
}

/// Names or values with commas between them. A bare one ends before any of the `stops`.
fn items<'a>(stops: &'static [&'static str]) -> impl Parser<&'a str, Vec<String>, EmptyError> {
    let item = preceded(multispace0, alt((quoted, move |input: &mut &'a str| bare(input, stops))));
    separated(1.., item, mark(","))
}

/// As in SQL, a quote inside is doubled.
fn quoted(input: &mut &str) -> Parsed<String> {
    let quote = one_of(['\'', '"', '`']).parse_next(input)?;
    let character = alt((none_of(quote), (quote, quote).value(quote)));
    terminated(repeat(0.., character), quote).parse_next(input)
}

/// Words with spaces between them. The first may be anything, as in `state=OR`.
fn bare(input: &mut &str, stops: &[&str]) -> Parsed<String> {
    let is_stop = |word: &str| {
        let head = word.split(['(', '[', '{', '\'', '"']).next().unwrap_or(word);
        stops.iter().any(|stop| stop.eq_ignore_ascii_case(head))
    };
    let later = preceded(multispace1, word.verify(|word: &str| !is_stop(word)));
    let first = preceded(not(one_of(['(', '['])), word);
    (first, repeat::<_, _, (), _, _>(0.., later)).take().map(str::to_owned).parse_next(input)
}

/// A word may have whole pairs of brackets, as `emb[3]` has, and a quote after its start, as `O'Brien` has.
fn word<'a>(input: &mut &'a str) -> Parsed<&'a str> {
    let is_special =
        |mark: char| ",;".contains(mark) || OPERATOR_MARKS.contains(mark) || BRACKETS.contains(mark);
    let is_quote = |mark: char| QUOTES.contains(mark);
    let inside = || take_till(0.., move |mark| is_special(mark) || is_quote(mark));
    let plain =
        preceded(not(alt(("&&", "||"))), none_of(move |mark: char| mark.is_whitespace() || is_special(mark)));
    let piece = alt((plain.void(), ('(', inside(), ')').void(), ('[', inside(), ']').void()));
    preceded(not(one_of(is_quote)), repeat::<_, _, (), _, _>(1.., piece).take()).parse_next(input)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::condition::comparison::Verdict;
    use crate::catalog::keys::{Key, keys_of};

    fn verdict(condition: &str, folders: &str) -> Verdict {
        let parsed: Condition = condition.parse().expect(condition);
        let spelt = parsed.to_string();
        assert_eq!(spelt.parse::<Condition>().unwrap().to_string(), spelt);
        let keys = keys_of(format!("{folders}/file").as_ref()).into_iter();
        parsed.verdict_below(&Vec::from_iter(keys.map(|key| Key { is_text: Some(false), ..key })))
    }

    #[test]
    fn comparisons() {
        for (condition, folders) in [
            ("hour > 9", "hour=10"),
            ("day>='2026-9-1'", "day=2026-10-01"),
            ("day=2026-9-1 00:00", "day=2026-09-01"),
            ("t<-1.5", "t=-2"),
            ("name='a,b (c)'", "name=a,b (c)"),
            ("kind=CD4+ T (naive)", "kind=CD4+ T (naive)"),
            ("name=O'Brien and `a b`='O''Brien'", "name=O'Brien/a b=O'Brien"),
            ("name=\"'\"\"\"", "name='\""),
            ("time in ms>=5", "time in ms=7"),
            ("emb[3]>0 and temp (C)>5", "emb[3]=1/temp (C)=7"),
            ("zone IN ('a,b', \"c=d\")", "zone=c%3Dd"),
            ("zone in('eu',)", "zone=eu"),
            ("zone not in eu,us", "zone=asia"),
            ("state in CA, OR, IN and not=1", "state=OR/not=1"),
            ("dept=R&D", "dept=R&D"),
            ("(a, b) in (1, 2), (3, 4)", "a=3/b=4"),
            ("a,b in [(1, 2), (3, 4)]", "a=3/b=4"),
        ] {
            assert_eq!(verdict(condition, folders), Verdict::AllPass, "{condition}");
        }
        for (condition, folders) in [
            ("hour>9", "hour=09"),
            ("zone!=eu", "zone=NULL"),
            ("not zone=eu", "zone=NULL"),
            ("zone not in {eu,us}", "zone=us"),
            ("a,b in 1,2,3,4", "a=1/b=4"),
        ] {
            assert_eq!(verdict(condition, folders), Verdict::AllFail, "{condition}");
        }
    }

    #[test]
    fn connectives_bind_as_in_sql() {
        type Truth = fn(bool, bool, bool) -> bool;
        let cases: [(&str, Truth); 7] = [
            ("a=y and b=y or c=y", |a, b, c| a && b || c),
            ("a=y AND (b=y OR c=y)", |a, b, c| a && (b || c)),
            ("a!=n and b in y and c not in (n)", |a, b, c| a && b && c),
            ("not a=y or not(b in y,z and c>n)", |a, b, c| !(a && b && c)),
            ("not (a=y or b=y) and c=y", |a, b, c| !(a || b) && c),
            ("a=y&&b=y||c=y", |a, b, c| a && b || c),
            ("(a=='y') & (b=='y') | c=y", |a, b, c| a && b || c),
        ];
        for (condition, truth) in cases {
            for bits in 0..8 {
                let [a, b, c] = [1, 2, 4].map(|bit| bits & bit != 0);
                let [x, y, z] = [a, b, c].map(|is_set| if is_set { "y" } else { "n" });
                let passes = verdict(condition, &format!("a={x}/b={y}/c={z}")) == Verdict::AllPass;
                assert_eq!(passes, truth(a, b, c), "{condition} {bits}");
            }
        }
        assert_eq!(verdict("a=1 or b=1", "a=2"), Verdict::Unknown);
    }

    #[test]
    fn a_tuple_is_decided_by_its_first_difference() {
        let verdicts = ["year=2024", "year=2025", "year=2026", "year=2025/month=11", "year=2025/month=12"]
            .map(|folders| verdict("year,month>=2025,12", folders));
        assert_eq!(
            verdicts,
            [Verdict::AllFail, Verdict::Unknown, Verdict::AllPass, Verdict::AllFail, Verdict::AllPass]
        );
    }

    #[test]
    fn what_is_not_understood_is_never_a_value() {
        let deep = ["(".repeat(10_000) + "a=1" + &")".repeat(10_000), "not ".repeat(10_000) + "a=1"];
        let bad = [
            "day",
            "=1",
            "day=",
            "day=>1",
            "1<a<2",
            "a='x' or b",
            "a!=x and",
            "a!=x or y",
            "a,b>=1",
            "a,b=1,2,3,4",
            "a!=x,y",
            "a!=(x)",
            "a!=[x,y]",
            "a in ",
            "a in 1,,2",
            "a not in (x,y",
            "a not in (x,y]",
            "a not in x,y)",
            "a not in c('x','y')",
            "a not in ('x' 'y')",
            "a!='x",
            "a!=“x”",
            "a!=x; b in y",
            "a!=x b in y",
            "a!=x is true",
            "a like 'x%'",
            "a between 1 and 2",
            "a is not null",
            "(a=1",
            "a,b in (1,2,3),(4)",
        ];
        for text in bad.into_iter().chain(deep.iter().map(String::as_str)) {
            assert!(text.parse::<Condition>().is_err(), "{text:.80}");
        }
    }
}
