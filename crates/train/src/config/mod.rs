//! Settings. Each is declared once, with [`settings!`](crate::settings), and its flag, its key in a config file, its
//! help and its entry in run.json all follow from that.

mod adapter;
mod common;
mod condition;
mod data;
mod evaluation;
pub mod file;
mod given;
mod home;
mod machine;
mod macros;
mod objective;
mod problems;
mod saving;
mod schema;
mod setting;
mod sources;
mod tools;
mod training;
pub mod trl;
mod value;

pub use self::adapter::Peft;
pub use self::common::{Common, Destination, Files};
pub use self::condition::Condition;
pub use self::data::{DatasetSettings, ModelVariant};
pub use self::evaluation::Evaluation;
pub use self::given::{Given, Keys};
pub use self::home::with_home;
pub use self::machine::{Device, InstructionSet, Machine, Precision};
pub use self::objective::{Interpreter, Kl, Objective, RewardSettings, Rollouts};
pub use self::problems::Problems;
pub use self::saving::{SaveStrategy, Saving};
pub use self::schema::{Schema, SettingGroup, normalised, unknown_key};
pub use self::setting::{OnResume, Setting};
pub use self::sources::{DataSource, Sampled, Sources};
pub use self::tools::ToolSettings;
pub use self::training::{LARGEST_BATCH, PolicyUpdates, Training, batch_on_a_rank, unless_zero};
pub use self::value::{Amount, Arity, Choice, Kind, SettingType, ToValue, Values};
