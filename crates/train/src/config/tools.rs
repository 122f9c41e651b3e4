//! The settings of episodes that have several turns.

use std::num::NonZero;

use super::setting::OnResume::MayChange;
use crate::settings;

settings! {
    #[derive(PartialEq)]
    pub struct ToolSettings under "Tools" {
        /// Functions that the policy may call: `file.py:function`, `module:function`, or `file.py` for all of its own;
        /// give it again to add more
        #[setting(placeholder("FILE.py"), otherwise("none"), before(Vec::<String>::new()))]
        tools: Vec<String>,
        /// A class with `reset`, whose other methods are tools, and perhaps `get_reward`; if it can be called, it
        /// answers each turn that calls no tool
        #[setting(placeholder("FILE.py:CLASS"), otherwise("none"), before(None::<String>))]
        environment: Option<String>,
        /// The most replies that a policy gets in one episode
        #[setting(otherwise("as many as fit in [[max_completion_length]]"), before(None::<usize>))]
        max_tool_calling_iterations: Option<usize>,
        /// How long one call of a tool or of the environment may take
        #[setting(placeholder("SECONDS"), before(60), on_resume(MayChange))]
        tool_timeout: NonZero<u32> = 60,
    }
}

impl ToolSettings {
    pub fn has_any(&self) -> bool {
        !self.tools.is_empty() || self.environment.is_some()
    }
}
