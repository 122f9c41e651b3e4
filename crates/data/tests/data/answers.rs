use std::thread;
use std::time::Instant;

use pistar_data::Answer;
use proptest::prelude::*;

use super::*;

fn is_right(response: &str, answer: &str) -> bool {
    Answer::in_response(response).is_some_and(|found| found == Answer::given_as(answer))
}

#[test]
fn the_final_answer_is_found_and_compared_by_value() {
    for (response, answer) in [
        ("3 apples and 4 pears make 7.", "7"),
        (r"First \boxed{1}, no: \boxed{\frac{1}{2}}. That took 9 steps.", "0.5"),
        (r"\boxed{2} and then \boxed{3", "2"),
        ("It costs 5.\n#### $1,200.00\nThat took 9 steps.", "1200"),
        ("#### 72 clips", "Half of 48 is 24.\n#### 72"),
        ("She is left with -$5.", "-5"),
        ("Pages 10-12", "12"),
        ("1, 2, 3,", "3"),
        ("About 3/4 of it.", r"\dfrac34"),
        (r"\boxed{\$1{,}000}", "1000"),
        (r"\boxed{18 \text{ dollars}}", "18."),
        (r"\boxed{25\%}", "25"),
        (r"\boxed{-\frac{1}{4}}", "−0.25"),
        (r"\boxed{\left( 1, x \right)}", "$(1,x)$"),
        (r"\boxed{\text{yes}}", "yes"),
        ("€ 0.10/0.4", ".25"),
        ("12345678901234567890", "12345678901234567890"),
        ("10000000000000000", "1e+16"),
        ("0.00001", "1e-05"),
        (r"\boxed{0.3}", "0.30000000000000004"),
        (r"\boxed{0.1\overline{6}}", "1/6"),
        (r"\boxed{3 1/2}", "3.5"),
        (r"\boxed{3:4}", r"\frac{3}{4}"),
        (r"\boxed{4:30 \text{ PM}}", r"\text{4:30 p.m.}"),
        (r"\boxed{9.8 \text{ m/s}^2}", "9.8"),
        (r"\boxed{\sqrt[3]{-8}}", "-2"),
        (r"\boxed{x = \sqrt{2} \approx 1.41}", r"\sqrt2"),
        (r"\boxed{x < 1 \text{ or } x \ge 2}", r"(-\infty, 1) \cup [2, \infty)"),
        (r"\boxed{(1,200)}", "(1, 200)"),
        ("It is 3√2.", r"\sqrt{18}"),
        ("It is sqrt(8) long.", r"2\sqrt{2}"),
        ("They sold 1.5 million of them.", "1,500,000"),
        ("It is a 5-year plan.", "5"),
        ("He ran 400m!", "400"),
        ("It has 72Mb.", "72"),
        (r"\boxed{\binom{n}{2}}", "n(n-1)/2"),
        ("So **18** eggs.<|im_end|>", "18"),
        ("She sold 48/2 = <<48/2=24>>24 clips.", "24"),
        ("The answer is 3 + 4 = 7, in 2 steps.", "7"),
        ("The answer is B.", r"\text{(B)}"),
        ("答案是72。", "７２"),
        ("At 10am, I think.", "10"),
        ("We get a -5 here.", "-5"),
        ("It is 1200 - she says.", "1\u{a0}200"),
        ("#### yes", "Yes"),
        ("#### Step 1\nAdd 3 and 4.\n#### Step 2\nThe answer is 7.", "7"),
        ("#### Final answer\nShe has 7.", "7"),
        (r"First \boxed{1}. <answer>7</answer>", "7"),
        (r"Put it in <answer></answer>, you say. \boxed{7}", "7"),
        (r"\boxed{2dcba}", "2abcd"),
        (r"$\boxed{1} \quad \text{and} \quad x_2 = \boxed{2}$", "{2, 1}"),
        (r"It is $\mathbb{R}$.", r"(-\infty, \infty)"),
        ("It is 12 000.", "12000"),
        (r"\boxed{\frac{10!}{5!5!}}", "252"),
        (r"The answer is $\frac12$, or $0.5$.", "1/2"),
        ("The answer is 7, 3 more than before.", "7"),
        (r"\boxed{\text{Area} = {3 \over 2} 2^2}", "6"),
        (r"\boxed{\underline{17}^{\text{th}}}", "17"),
        (
            r"\boxed{2\left(\begin{array}{c}1 \\[6pt] 2\end{array}\right)}",
            r"\begin{pmatrix}2\\4\end{pmatrix}",
        ),
        ("<answer> 7 </answer> took 3 steps", "7"),
        (r"<think>\boxed{1}</think> It is 7.", "7"),
    ] {
        assert!(is_right(response, answer), "{response:?} is {:?}", Answer::in_response(response));
    }
    for (response, answer) in [
        ("I don't know.", "0"),
        ("It is 7, or 8.", "7"),
        (r"\boxed{x + 1}", "1"),
        (r"\boxed{1,2}", "12"),
        (r"\boxed{3 1/2}", "15.5"),
        ("So 1.", "x + 1"),
        ("1/0", "2/0"),
        ("12345678901234567891", "12345678901234567890"),
        ("#### Step 1\nAdd 3 and 4.\n#### Step 2\nThe answer is 7.", "2"),
        ("#### Step 1\nAdd 3 and 4.\n#### Step 2", "2"),
        ("#### 2 Adding them\nThat makes 7.", "2"),
        (r"\boxed{2abcd}", "2"),
        ("<answer></answer>", "A"),
        ("<answer>A or B or C</answer>", "A"),
        ("<answer>1 or 2 or 3</answer>", "3"),
        ("It is 12 000.", "0"),
        ("The answer is A, B or C.", "A"),
        ("The answer is $1$ or $2$.", "1"),
        (r"\boxed{1} \quad \text{or} \quad \boxed{2}", "2"),
        (r"\boxed{1}\boxed{2}", "2"),
        ("#### 2. Add them\nThat makes 7.", "2"),
        (r"The answer is 3\sqrt{2}.", "2"),
        ("It is 3√2.", "2"),
        ("It is x^2.", "2"),
        ("It is x + 2.", "2"),
        ("The answer is 7 or 8.", "7"),
        ("The answer is 7 or 8.", "8"),
        (r"<think>Perhaps \boxed{7}. Or", "7"),
        (r"\boxed{0.0000001}", "0.0000002"),
        (r"\boxed{2^{-100000}}", "0"),
        (r"\boxed{5 \text{ million}}", "5"),
        (r"\boxed{1 2}", "12"),
        (r"\boxed{2:15}", "4:30"),
        (r"\boxed{4:30 \text{ a.m.}}", r"4:30 \text{ p.m.}"),
        (r"\boxed{52_6}", "52_8"),
        (r"\boxed{BCA}", "ABC"),
        (r"\boxed{\sqrt{x^2}}", "x"),
        (r"\boxed{2x + y = 5}", "5"),
        (r"\boxed{5}", r"\text{a value that can't be parsed: 5"),
    ] {
        assert!(!is_right(response, answer), "{response:?}");
    }
    assert_eq!(Answer::of_solution("Add 2 and 3 to get 5."), Answer::given_as("5"));
    assert_eq!(Answer::of_solution("x + 1"), Answer::given_as("x+1"));
}

/// scripts/fixtures/math_spellings.py writes the spellings, and asks Math-Verify about each.
#[test]
fn right_spellings_are_paid_and_wrong_ones_never_are() {
    let text = fs::read_to_string(fixture("math_spellings.jsonl")).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let is_paid =
        |case: &Value| is_right(case["response"].as_str().unwrap(), case["answer"].as_str().unwrap());
    let mistakes: Vec<_> = cases.iter().filter(|case| case["right"] != is_paid(case)).collect();
    assert!(mistakes.is_empty(), "{mistakes:#?}");
    let agreements = cases.iter().filter(|case| case["math_verify"] == is_paid(case)).count();
    assert!(cases.len() > 400 && agreements * 100 >= cases.len() * 98, "{agreements} of {}", cases.len());
}

#[test]
fn no_text_takes_long_or_overflows_the_stack() {
    let pieces = [
        "(",
        "{",
        "-",
        "|",
        "$",
        "1",
        "1,",
        "x+",
        "9^",
        "9^{",
        "499!+",
        "499!/498!*",
        "x^{99}+",
        r"\frac",
        r"\sqrt",
        r"\sin ",
        r"\(",
        r"\{1\pm",
        r"\boxed{",
        r"\boxed{1}, ",
        r"\text{",
        r"\binom{9^{999}}{99}",
        r"\binom{x^2}{99}-",
        r"\binom{9^9}{99}-",
        "x=",
        "#### ",
        r"\begin{pmatrix}",
        "answer is ",
        "\\",
    ];
    let check = move || {
        for piece in pieces {
            for count in [20, 60, 2_000] {
                let text = piece.repeat(count) + "7";
                for response in [format!(r"\boxed{{{text}}}"), text.clone()] {
                    let start = Instant::now();
                    assert!(!is_right(&response, "12345.678"));
                    assert_eq!(Answer::given_as(&text), Answer::given_as(&text));
                    assert!(start.elapsed().as_secs() < 5, "{count} of {piece}");
                }
            }
        }
    };
    thread::Builder::new().stack_size(512 << 10).spawn(check).unwrap().join().unwrap();
}

const FRAGMENTS: &str = r"([0-9xei(){}\[\],.:^_|!%°&=<$ é√+*/-]|\\(frac|sqrt|sin|log|pm|infty|cup|text\{|overline|binom|\{|\}|\\|begin\{pmatrix\}|boxed\{)){0,16}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_two_texts_compare_alike_in_either_order(a in FRAGMENTS, b in FRAGMENTS) {
        let found = Answer::of_solution(&format!("The answer is {a}"));
        for ours in [found, Answer::given_as(&a)] {
            prop_assert_eq!(ours == Answer::given_as(&b), Answer::given_as(&b) == ours);
        }
    }

    #[test]
    fn a_number_is_itself_however_it_is_written_and_no_other(number in -9_999_999_999..9_999_999_999_i64, form in 0..5_usize) {
        let digits = number.unsigned_abs().to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        let (sign, grouped) = (if number < 0 { "-" } else { "" }, groups.join(","));
        let response = [
            format!("After 3 steps it is {sign}{grouped}."),
            format!("So \\boxed{{{sign}\\${grouped}.00}} in 2 ways"),
            format!("12 + 5\n#### {number}"),
            format!("It is {}/4", 4 * number),
            format!("\\boxed{{\\frac{{{}}}{{3}}}}", 3 * number),
        ][form].clone();
        prop_assert!(is_right(&response, &number.to_string()) && !is_right(&response, &(number + 1).to_string()), "{}", response);
    }

    #[test]
    fn any_text_in_a_box_is_its_own_answer(text in r"([0-9,./$ €x−-]|\\frac|\\text|\\left){0,12}") {
        let response = format!("\\boxed{{{text}}}");
        prop_assert!(is_right(&response, &text), "{}", response);
    }
}
