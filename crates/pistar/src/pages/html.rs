//! Puts a page together. Each is one file that needs no network. Users' text goes in as text, or through `markdown`.

use serde_json::Value;

macro_rules! assets {
    ($($name:literal),+) => {
        &[$(include_str!(concat!("assets/", $name))),+]
    };
}

struct Page<'a> {
    title: &'a str,
    body: &'a str,
    further_policy: &'a str,
    styles: &'a [&'a str],
    scripts: &'a [&'a str],
}

pub fn label_page() -> String {
    page(Page {
        title: "pistar label",
        body: include_str!("assets/label.html"),
        further_policy: "connect-src 'self'",
        styles: assets!("style.css", "label.css"),
        scripts: assets!(
            "elements.js",
            "conversation.js",
            "label_connection.js",
            "label_history.js",
            "label.js"
        ),
    })
}

pub fn report_page(data: &Value) -> String {
    // With no `<` in it, no text can end the element.
    let data = data.to_string().replace('<', "\\u003c");
    page(Page {
        title: "pistar report",
        body: &format!("<main></main>\n<script id=\"data\" type=\"application/json\">{data}</script>"),
        further_policy: "",
        styles: assets!("style.css", "report.css"),
        scripts: assets!(
            "vendor/chart.umd.min.js",
            "elements.js",
            "conversation.js",
            "charts.js",
            "report_place.js",
            "report_summary.js",
            "report_curves.js",
            "report_samples.js",
            "report.js"
        ),
    })
}

fn page(Page { title, body, further_policy, styles, scripts }: Page) -> String {
    let style = styles.concat();
    let scripts = String::from_iter(scripts.iter().map(|script| format!("<script>\n{script}</script>\n")));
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
{style}</style>
</head>
<body>
{body}
{scripts}</body>
</html>
"#
    )
}
