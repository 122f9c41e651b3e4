//! Markdown as HTML for a person who must judge the text, and so must see all of it. Raw HTML, links and images are
//! shown as they were written.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, html};

/// `None` where Markdown would hide a letter or a digit, as it does a link's definition or a cell too many.
pub fn to_html(source: &str) -> Option<String> {
    let mut page = Page { source, events: Vec::new(), shown: String::new(), written_up_to: 0 };
    for (event, range) in
        Parser::new_ext(source, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH).into_offset_iter()
    {
        page.add(event, range);
    }
    let letters =
        |text: &str| String::from_iter(text.chars().filter(|character| character.is_alphanumeric()));
    (letters(&page.shown) == letters(source)).then(|| {
        let mut text = String::new();
        html::push_html(&mut text, page.events.into_iter());
        text
    })
}

struct Page<'a> {
    source: &'a str,
    events: Vec<Event<'a>>,
    /// All the text that a reader will see.
    shown: String,
    /// The end of the last link or image, whose inner events are left out.
    written_up_to: usize,
}

impl<'a> Page<'a> {
    fn add(&mut self, event: Event<'a>, range: Range<usize>) {
        let written = &self.source[range.clone()];
        match event {
            Event::End(TagEnd::Link | TagEnd::Image) => {}
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough)
                if range.end < self.written_up_to => {}
            Event::End(TagEnd::HtmlBlock) => self.markup("</code></pre>".into()),
            Event::End(_) => self.events.push(event),
            _ if range.start < self.written_up_to => {}
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => {
                self.written_up_to = range.end;
                self.text(Event::Text(written.into()));
            }
            Event::Start(Tag::HtmlBlock) => self.markup("<pre><code>".into()),
            Event::Html(text) | Event::InlineHtml(text) => self.text(Event::Text(text)),
            // An entity.
            Event::Text(_) if written.starts_with('&') => self.text(Event::Text(written.into())),
            Event::Text(_) | Event::Code(_) => self.text(event),
            Event::SoftBreak => self.events.push(Event::HardBreak),
            // A list would number its items anew, and hide that a model miscounted.
            Event::Start(Tag::Item) => {
                let number = String::from_iter(written.trim_start().chars().take_while(char::is_ascii_digit));
                self.shown += &number;
                self.markup(if number.is_empty() {
                    "<li>".into()
                } else {
                    format!(r#"<li value="{number}">"#)
                });
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) if !language.is_empty() => {
                self.markup(r#"<div class="language">"#.into());
                self.text(Event::Text(language));
                self.markup("</div><pre><code>".into());
            }
            _ => self.events.push(event),
        }
    }

    /// The writer escapes these.
    fn text(&mut self, event: Event<'a>) {
        if let Event::Text(text) | Event::Code(text) = &event {
            self.shown += text;
        }
        self.events.push(event);
    }

    fn markup(&mut self, own: String) {
        self.events.push(Event::Html(own.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::to_html;

    #[test]
    fn nothing_is_hidden_and_no_markup_of_the_text_is_live() {
        for (source, html) in [
            ("**a** <b>&lt;</b>", "<p><strong>a</strong> &lt;b&gt;&amp;lt;&lt;/b&gt;</p>"),
            ("<!-- c -->", "<pre><code>&lt;!-- c --&gt;</code></pre>"),
            ("*[**a**](javascript:b)* ![c](d)", "<p><em>[**a**](javascript:b)</em> ![c](d)</p>"),
            ("1. a\n1. b", r#"<ol><li value="1">a</li><li value="1">b</li></ol>"#),
            ("```<i>\nx\n```", r#"<div class="language">&lt;i&gt;</div><pre><code>x</code></pre>"#),
        ] {
            assert_eq!(to_html(source).unwrap().replace('\n', ""), html);
        }
        for hiding in ["a\n\n[b]: c", "| a |\n|---|\n| b | c |"] {
            assert_eq!(to_html(hiding), None);
        }
    }
}
