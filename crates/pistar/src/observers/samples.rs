//! Sampled responses on a screen.

use pistar_train::folder::{Comparison, LoggedSample, Means, evenly_spaced};
use pistar_train::wording::decimal;

use super::screen::Screen;
use crate::terminal::labelled;

const SHOWN_ON_THE_WAY: usize = 2;
const SHOWN_AT_THE_END: usize = 4;
const PROMPT_CHARACTERS: usize = 60;
const COMPLETION_CHARACTERS: usize = 140;

pub fn show_few(screen: &mut impl Screen, samples: &[LoggedSample]) {
    for sample in evenly_spaced(samples, SHOWN_ON_THE_WAY) {
        show(screen, "", sample);
    }
}

pub fn show_comparison(screen: &mut impl Screen, comparison: &Comparison) {
    screen.line("");
    screen.note("result", &comparison.title);
    let earlier = evenly_spaced(&comparison.before, SHOWN_AT_THE_END);
    for (before, after) in earlier.zip(evenly_spaced(&comparison.after, SHOWN_AT_THE_END)) {
        show(screen, "before", before);
        show(screen, "after", after);
    }
    let before = Means::of(&comparison.before);
    let after = Means::of(&comparison.after);
    if let Some((before, after)) = before.reward.zip(after.reward) {
        screen.note("reward", format_args!("{before:.3} before, {after:.3} after"));
    }
    screen.note(
        "kl",
        format_args!("{} before, {} after, in nats per response", decimal(before.kl), decimal(after.kl)),
    );
}

fn show(screen: &mut impl Screen, label: &str, sample: &LoggedSample) {
    let prompt = one_line(sample.question(), PROMPT_CHARACTERS);
    let completion = one_line(&sample.completion, COMPLETION_CHARACTERS);
    let score = match sample.reward {
        Some(reward) => format!("{reward:+6.2}"),
        None => format!("kl {:5.2}", sample.kl.unwrap_or(f64::NAN)),
    };
    // Not as a note, which would respell anything in the text that looks like a setting.
    screen.line(&labelled(label, format_args!("{score}  {prompt} ▸ {}", completion.trim_start())));
}

fn one_line(text: &str, most: usize) -> String {
    let start: String = text.chars().take(most).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    start.replace('\n', "\\n") + ellipsis
}
