//! Puts a page together. Each is one file that needs no network, and shows users' text only through `textContent`.

use serde_json::Value;

const STYLE: &str = include_str!("style.css");
const ELEMENTS: &str = include_str!("elements.js");

pub fn label_page() -> String {
    page("pistar label", include_str!("label.html"), "connect-src 'self'", &[include_str!("label.js")])
}

pub fn report_page(data: &Value) -> String {
    // With no `<` in it, no text can end the element.
    let data = data.to_string().replace('<', "\\u003c");
    let body = format!("<main></main>\n<script id=\"data\" type=\"application/json\">{data}</script>");
    page(
        "pistar report",
        &body,
        "",
        &[include_str!("vendor/chart.umd.min.js"), include_str!("charts.js"), include_str!("report.js")],
    )
}

fn page(title: &str, body: &str, further_policy: &str, scripts: &[&str]) -> String {
    let scripts = String::from_iter(
        [ELEMENTS].iter().chain(scripts).map(|script| format!("<script>\n{script}</script>\n")),
    );
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; {further_policy}">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
{body}
{scripts}</body>
</html>
"#
    )
}
