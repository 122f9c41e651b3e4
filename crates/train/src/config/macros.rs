//! The two macros that declare settings.

/// Declares a struct whose fields are settings.
///
/// ```
/// pistar_train::settings! {
///     pub struct Example under "Heading in the help" {
///         /// A field's comment is its help
///         #[setting(alias("other_name"), before(1.0))]
///         temperature: f64 = 0.7,
///     }
///     includes {
///         reading: pistar_train::config::DatasetSettings,
///     }
///     adjusts {
///         dataset_train_split.default("test"),
///     }
/// }
/// ```
///
/// A field with no default must be given, unless it is a `bool`, an `Option` or a `Vec`. `includes` adds the
/// settings of other groups, and `adjusts` changes some of those. The options in `#[setting]` and in `adjusts` are
/// the methods of [`Setting`](crate::config::Setting).
#[macro_export]
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $group:ident $(under $heading:literal)? {
            $(
                $(#[doc = $help:literal])+
                $(#[setting($($option:ident($($argument:expr)?)),+ $(,)?)])?
                $field:ident: $type:ty $(= $default:expr)?,
            )*
        }
        $(includes { $($part:ident: $part_type:ty,)+ })?
        $(adjusts { $($adjusted:ident.$change:ident($($new:expr)?),)+ })?
    ) => {
        $(#[$attribute])*
        #[derive(Clone)]
        $visibility struct $group {
            $($(#[doc = $help])+ pub $field: $type,)*
            $($(pub $part: $part_type,)+)?
        }

        impl $crate::config::SettingGroup for $group {
            #[allow(unused_mut, unused_variables, clippy::vec_init_then_push)]
            fn declarations() -> Vec<$crate::config::Setting> {
                let heading: Option<&str> = None$(.or(Some($heading)))?;
                let mut all: Vec<$crate::config::Setting> = Vec::new();
                $(
                    let mut setting = $crate::config::Setting::new::<$type>(stringify!($field), &[$($help),+], heading);
                    $(setting.default($default);)?
                    $($(setting.$option($($argument)?);)+)?
                    all.push(setting);
                )*
                $($(all.extend(<$part_type as $crate::config::SettingGroup>::declarations());)+)?
                $($(
                    let setting = all.iter_mut().find(|setting| setting.name == stringify!($adjusted));
                    setting.expect("an included group has the setting").$change($($new)?);
                )+)?
                all
            }

            fn from_values(values: &$crate::config::Values) -> anyhow::Result<Self> {
                Ok(Self {
                    $($field: {
                        let name = stringify!($field);
                        let value = $crate::config::SettingType::from_value(&values[name]);
                        value.ok_or_else(|| anyhow::anyhow!("`{name}` can't be {}", values[name]))?
                    },)*
                    $($($part: $crate::config::SettingGroup::from_values(values)?,)+)?
                })
            }

            fn write_values(&self, values: &mut $crate::config::Values) {
                $(values.insert(stringify!($field).into(), $crate::config::ToValue::to_value(&self.$field));)*
                $($($crate::config::SettingGroup::write_values(&self.$part, values);)+)?
            }
        }
    };
}

/// Makes an enum a setting's type, by giving each variant its name and perhaps some aliases.
///
/// `choices!(pub enum Mood { Calm = "calm" | "quiet" })` also defines the enum, and
/// `choices!(for Mood { Calm = "calm" })` takes one that exists.
#[macro_export]
macro_rules! choices {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $type:ident { $($variant:ident = $name:literal $(| $alias:literal)*),+ $(,)? }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $type {
            $($variant,)+
        }

        $crate::choices!(for $type { $($variant = $name $(| $alias)*),+ });
    };
    (for $type:ty { $($variant:ident = $name:literal $(| $alias:literal)*),+ $(,)? }) => {
        impl $crate::config::ToValue for $type {
            fn to_value(&self) -> serde_json::Value {
                match self {
                    $(Self::$variant => $name.into(),)+
                }
            }
        }

        impl $crate::config::SettingType for $type {
            const KIND: $crate::config::Kind =
                $crate::config::Kind::Choice(&[$($crate::config::Choice { name: $name, aliases: &[$($alias),*] }),+]);

            fn parse(text: &str) -> Result<serde_json::Value, String> {
                Self::KIND.parse_choice(text)
            }

            fn from_value(value: &serde_json::Value) -> Option<Self> {
                match value.as_str()? {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}
