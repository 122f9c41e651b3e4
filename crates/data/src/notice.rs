//! The ways in which a row that is kept can differ from what it says. Each becomes one warning.

use std::collections::BTreeSet;
use std::fmt;

pub(crate) type Notices = BTreeSet<Notice>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Notice {
    ToolsSpeltOut,
    SystemMoved,
    ReasoningInlined,
    ThinkingEnabled,
    /// The template left this out, and nothing could restore it.
    Lost(Part),
    /// Nothing that stops sampling follows the last response.
    NoEndToken,
    WeightIgnored,
    OtherRoleMarked,
    SystemColumnIgnored,
    PromptCut,
}

/// A kind of text in a chat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    System,
    User,
    Reasoning,
    Assistant,
    ToolDefinition,
    ToolCall,
    ToolResult,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ToolsSpeltOut => {
                "the chat template has no place for tools, so what it would leave out is written as text: \
                 definitions in the system turn, a call as JSON, and a result as a user turn"
            }
            Self::SystemMoved => {
                "the chat template leaves out or refuses a system turn, so its text opens the next user turn"
            }
            Self::ReasoningInlined => {
                "the chat template leaves out reasoning, so it is put back before the answer, between <think> and \
                 </think>"
            }
            Self::ThinkingEnabled => {
                "the chat template writes reasoning only with `enable_thinking`, so that is set for rows that have some"
            }
            Self::Lost(Part::Reasoning) => {
                "the chat template leaves out some reasoning, which is therefore not trained; most templates keep it \
                 only in a chat's last turn, so give each such turn a row that ends with it"
            }
            Self::Lost(part) => {
                return write!(f, "the chat template leaves out {part}, in whole or in part, so the model won't see it");
            }
            Self::NoEndToken => {
                "the chat template doesn't close the last response with an end token, so the model won't learn to \
                 stop there"
            }
            Self::WeightIgnored => "a weight other than 0 or 1 is trained as if it were 1",
            Self::OtherRoleMarked => "a turn that is not the assistant's is marked for training, and is not trained",
            Self::SystemColumnIgnored => {
                "the `system` column or [[system_prompt]] is not used, since the row has another system turn, or is a \
                 text with no turns"
            }
            Self::PromptCut => "a prompt is longer than [[max_prompt_length]], and has lost its start",
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System => "a system turn",
            Self::User => "a user's turn",
            Self::Reasoning => "reasoning",
            Self::Assistant => "the text of an assistant's turn",
            Self::ToolDefinition => "a tool's definition",
            Self::ToolCall => "a tool call",
            Self::ToolResult => "a tool's result",
        })
    }
}
