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
    ] {
        assert!(!is_right(response, answer), "{response:?}");
    }
    assert_eq!(Answer::of_solution("Add 2 and 3 to get 5."), Answer::Number(5.0));
    assert_eq!(Answer::of_solution("x + 1"), Answer::given_as("x+1"));
}

proptest! {
    #![proptest_config(seeded())]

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
