//! The settings that say how rows are read, and which version of a model is meant.

use serde_json::Value;

use super::condition::Condition::On;
use super::value::{Kind, SettingType, ToValue, Values};
use crate::settings;

settings! {
    #[derive(PartialEq)]
    pub struct DatasetSettings under "Data" {
        /// Read a column under one of pistar's names, as in prompt=question
        #[setting(comma_separated(), placeholder("NAME=YOURS"), otherwise("none"))]
        column: Vec<ColumnName>,
        /// Count a malformed row and go on
        skip_bad_rows: bool,
        /// The config of a hub data set
        #[setting(placeholder("NAME"), otherwise("its default one"))]
        dataset_config: Option<String>,
        /// The split that [[data]] takes from a hub data set or a folder. Any data may be sliced, as in `train[:90%]`
        #[setting(hidden_alias("split"), placeholder("NAME"))]
        dataset_train_split: String = "train",
        /// The split that [[eval_data]] takes
        #[setting(placeholder("NAME"), needs(On("eval_data")))]
        dataset_test_split: String = "test",
        /// A system turn for every row that has none. A plain prompt becomes the user's turn, even if this is empty
        #[setting(placeholder("TEXT"), prose(), otherwise("none"), before(None::<String>))]
        system_prompt: Option<String>,
        /// Variables for the chat template, as in {"enable_thinking": false}; a row's own win
        #[setting(placeholder("JSON"), otherwise("none"), before(None::<Values>))]
        chat_template_kwargs: Option<Values>,
    }
}

settings! {
    #[derive(Default)]
    pub struct ModelVariant under "Model" {
        /// The branch, tag or commit of a [[model]] on the hub; any hub name may also end in @REVISION
        #[setting(hidden_alias("revision"), placeholder("NAME"), otherwise("main"))]
        model_revision: Option<String>,
        /// A chat template to use and save: `plain`, `chatml`, `smollm2-tools`, a .jinja file, another model, or the template's own text
        #[setting(hidden_alias("chat_template_path"), placeholder("TEMPLATE"), otherwise("the model's"))]
        chat_template: Option<String>,
        /// A token of the model's that is to end a text, and be saved as its end token
        #[setting(placeholder("TOKEN"), prose(), otherwise("the model's"), before(None::<String>))]
        eos_token: Option<String>,
        /// Keep the frozen linear modules in four bits, as bitsandbytes' NF4; training needs [[use_peft]]
        #[setting(before(false))]
        load_in_4bit: bool,
    }
}

/// `ours=theirs`, as it was typed.
#[derive(Clone, PartialEq)]
pub struct ColumnName(String);

impl ColumnName {
    /// pistar's name for the column, and the file's.
    pub fn names(&self) -> (&str, &str) {
        let (ours, theirs) = self.0.split_once('=').unwrap_or_default();
        (ours.trim(), theirs.trim())
    }
}

impl ToValue for ColumnName {
    fn to_value(&self) -> Value {
        self.0.to_value()
    }
}

impl SettingType for ColumnName {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Value, String> {
        match Self(text.into()).names() {
            ("", _) | (_, "") => Err("write pistar's name, `=` and yours, as in prompt=question".into()),
            _ => Ok(text.into()),
        }
    }

    fn from_value(value: &Value) -> Option<Self> {
        String::from_value(value).map(Self)
    }
}
