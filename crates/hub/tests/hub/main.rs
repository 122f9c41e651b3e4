mod datasets;
mod downloads;
mod mock;
mod settings;

use pistar_hub::Download;

fn warnings(events: &[Download]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|event| match event {
            Download::Warning(text) => Some(text.as_str()),
            _ => None,
        })
        .collect()
}

/// Checks for one line of cause and one of remedy, which hold all of `parts`.
#[track_caller]
fn assert_error<T>(result: pistar_hub::Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    let lines: Vec<_> = message.lines().collect();
    assert!(lines.len() == 2 && lines[1].starts_with("hint: "), "{message}");
    for part in parts {
        assert!(message.contains(part), "no {part:?} in: {message}");
    }
}
