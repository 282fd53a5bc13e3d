//! How the model file's keys are declared, once for both the parser and the JSON Schema.
//!
//! ```text
//! keys! {
//!     /// The keys of `[checkpoint]`.
//!     struct CheckpointKeys {
//!         /// The newest this many
//!         keep: Defaulted<usize> = POSITIVE_COUNT, default 3;
//!     }
//! }
//!
//! fn read_checkpoint(section: &mut Section<CheckpointKeys>) -> Result<Checkpoint> {
//!     let keep = section.get(CheckpointKeys::keep())?;
//! ```
//!
//! A line gives the key's name, its form, its kind of value (see `kinds.rs`) and its default. The
//! comment above it is the description that an editor shows. The forms are:
//!
//! | Form | If the key is absent |
//! |---|---|
//! | [`Required`] | it is an error |
//! | [`Optional`] | it reads as `None` |
//! | [`Defaulted`] | it reads as the default, which the resolved file then spells out |
//! | [`Conditional`] | other keys decide, so the reader picks one of the three above |
//! | [`Subtable`] | it reads as an empty table |
//! | [`OptionalSubtable`] | it reads as `None` |
//! | [`ValueOrSubtable`] | it is an error |
//! | [`OptionalEntries`], [`RequiredEntries`] | there are no entries |
//!
//! The compiler keeps the parser and the schema in step. A section accepts only the keys that were
//! declared for it, and a declared key that nothing reads is reported as dead code.

use std::marker::PhantomData;

use serde_json::{Map, Value as Json, json};

use crate::kinds::Kind;

/// Declares the keys of one table of the model file, each as a function of a struct.
///
/// After the struct's name, `includes A, B` adds keys that several tables have in common, and
/// `shorthand KEY` lets a lone value stand for the table `{ KEY = value }`.
macro_rules! keys {
    (
        $(#[$attribute:meta])*
        struct $table:ident $(includes $($group:ident),+)? $(shorthand $shorthand:ident)? {
            $(
                $(#[doc = $description:literal])+
                $name:ident: $form:ty $(= $kind:expr $(, default $default:expr)?)?;
            )+
        }
    ) => {
        $(#[$attribute])*
        pub(crate) struct $table;

        impl $table {
            $(
                pub(crate) fn $name() -> $crate::keys::Key<$table, $form> {
                    let form = <$form>::new($($kind $(, $default)?)?);
                    $crate::keys::Key::declare(stringify!($name), form)
                }
            )+
        }

        $($(impl $crate::keys::Includes<$group> for $table {})+)?

        impl $crate::keys::Keys for $table {
            fn all() -> Vec<$crate::keys::Declaration> {
                // Calling the functions above would hide a key that nothing reads from the lint.
                let own = vec![$(
                    $crate::keys::Declaration::new(
                        stringify!($name),
                        concat!($($description),+),
                        Box::new(<$form>::new($($kind $(, $default)?)?)),
                    )
                ),+];
                let groups = [$($(<$group as $crate::keys::Keys>::all(),)+)? own];
                groups.into_iter().flatten().collect()
            }

            $(
                fn shorthand() -> Option<&'static str> {
                    Some($table::$shorthand().name)
                }
            )?
        }
    };
}

pub(crate) use keys;

/// The keys of one table. Only `keys!` implements this.
pub(crate) trait Keys: 'static {
    fn all() -> Vec<Declaration>;

    /// The key whose value may be written in place of the whole table.
    fn shorthand() -> Option<&'static str> {
        None
    }

    fn names() -> Vec<&'static str> {
        Self::all().iter().map(|key| key.name).collect()
    }
}

/// Says that a table has all keys of `Group`.
pub(crate) trait Includes<Group> {}

impl<T> Includes<T> for T {}

/// A key as the parser reads it. It belongs to the table `T`, and has the form `F`.
pub(crate) struct Key<T, F> {
    pub name: &'static str,
    pub form: F,
    table: PhantomData<T>,
}

impl<T, F> Key<T, F> {
    /// Only `keys!` calls this.
    pub fn declare(identifier: &'static str, form: F) -> Self {
        Key { name: key_name(identifier), form, table: PhantomData }
    }
}

/// A key as the schema lists it.
pub(crate) struct Declaration {
    name: &'static str,
    description: &'static str,
    form: Box<dyn Form>,
}

impl Declaration {
    pub fn new(identifier: &'static str, comment: &'static str, form: Box<dyn Form>) -> Self {
        Declaration { name: key_name(identifier), description: comment.trim(), form }
    }
}

/// A key such as `type` is declared as `r#type`, since Rust reserves the word.
fn key_name(identifier: &'static str) -> &'static str {
    identifier.trim_start_matches("r#")
}

/// What a key holds, and whether a file must give it.
pub(crate) trait Form {
    fn schema(&self) -> Json;

    fn is_required(&self) -> bool {
        false
    }
}

/// The form of a key that holds a value, and whose absence has one meaning.
pub(crate) trait ValueForm {
    type Parsed;
    type Output;

    fn kind(&self) -> &dyn Kind<Parsed = Self::Parsed>;

    fn default(&self) -> Option<Self::Parsed> {
        None
    }

    /// What the reader gets for a value or for none. `None` means that the key is missing.
    fn output(value: Option<Self::Parsed>) -> Option<Self::Output>;
}

type AnyKind<V> = Box<dyn Kind<Parsed = V>>;

pub(crate) struct Required<V>(AnyKind<V>);
pub(crate) struct Optional<V>(AnyKind<V>);
pub(crate) struct Conditional<V>(AnyKind<V>);

pub(crate) struct Defaulted<V> {
    kind: AnyKind<V>,
    default: V,
}

impl<V> Required<V> {
    pub fn new(kind: impl Kind<Parsed = V> + 'static) -> Self {
        Required(Box::new(kind))
    }
}

impl<V> Optional<V> {
    pub fn new(kind: impl Kind<Parsed = V> + 'static) -> Self {
        Optional(Box::new(kind))
    }
}

impl<V> Conditional<V> {
    pub fn new(kind: impl Kind<Parsed = V> + 'static) -> Self {
        Conditional(Box::new(kind))
    }
}

impl<V> Defaulted<V> {
    pub fn new(kind: impl Kind<Parsed = V> + 'static, default: V) -> Self {
        Defaulted { kind: Box::new(kind), default }
    }
}

impl<T, V> Key<T, Conditional<V>> {
    pub fn required(self) -> Key<T, Required<V>> {
        Key::declare(self.name, Required(self.form.0))
    }

    pub fn optional(self) -> Key<T, Optional<V>> {
        Key::declare(self.name, Optional(self.form.0))
    }

    pub fn or(self, default: V) -> Key<T, Defaulted<V>> {
        Key::declare(self.name, Defaulted { kind: self.form.0, default })
    }
}

impl<T, V> Key<T, Defaulted<V>> {
    /// Reads an absent key as `None`, and leaves its default out of the resolved file.
    pub fn optional(self) -> Key<T, Optional<V>> {
        Key::declare(self.name, Optional(self.form.kind))
    }

    pub fn default(self) -> V {
        self.form.default
    }
}

impl<V> ValueForm for Required<V> {
    type Parsed = V;
    type Output = V;

    fn kind(&self) -> &dyn Kind<Parsed = V> {
        &*self.0
    }

    fn output(value: Option<V>) -> Option<V> {
        value
    }
}

impl<V> ValueForm for Optional<V> {
    type Parsed = V;
    type Output = Option<V>;

    fn kind(&self) -> &dyn Kind<Parsed = V> {
        &*self.0
    }

    fn output(value: Option<V>) -> Option<Option<V>> {
        Some(value)
    }
}

impl<V: Clone> ValueForm for Defaulted<V> {
    type Parsed = V;
    type Output = V;

    fn kind(&self) -> &dyn Kind<Parsed = V> {
        &*self.kind
    }

    fn default(&self) -> Option<V> {
        Some(self.default.clone())
    }

    fn output(value: Option<V>) -> Option<V> {
        value
    }
}

impl<V> Form for Required<V> {
    fn schema(&self) -> Json {
        self.0.schema()
    }

    fn is_required(&self) -> bool {
        true
    }
}

impl<V> Form for Optional<V> {
    fn schema(&self) -> Json {
        self.0.schema()
    }
}

impl<V> Form for Conditional<V> {
    fn schema(&self) -> Json {
        self.0.schema()
    }
}

impl<V> Form for Defaulted<V> {
    fn schema(&self) -> Json {
        let mut schema = self.kind.schema();
        schema["default"] = json!(self.kind.write(&self.default));
        schema
    }
}

/// A table with the keys `I`.
pub(crate) struct Nested<I, const IS_OPTIONAL: bool>(PhantomData<I>);

pub(crate) type Subtable<I> = Nested<I, false>;
pub(crate) type OptionalSubtable<I> = Nested<I, true>;

impl<I, const IS_OPTIONAL: bool> Nested<I, IS_OPTIONAL> {
    pub fn new() -> Self {
        Nested(PhantomData)
    }
}

impl<I: Keys, const IS_OPTIONAL: bool> Form for Nested<I, IS_OPTIONAL> {
    fn schema(&self) -> Json {
        table_schema::<I>()
    }

    fn is_required(&self) -> bool {
        !IS_OPTIONAL && I::all().iter().any(|key| key.form.is_required())
    }
}

/// Either a value or a table with the keys `I`.
pub(crate) struct ValueOrSubtable<V, I> {
    pub value: Required<V>,
    keys: PhantomData<I>,
}

impl<V, I> ValueOrSubtable<V, I> {
    pub fn new(kind: impl Kind<Parsed = V> + 'static) -> Self {
        ValueOrSubtable { value: Required::new(kind), keys: PhantomData }
    }
}

impl<V, I: Keys> Form for ValueOrSubtable<V, I> {
    fn schema(&self) -> Json {
        json!({ "anyOf": [self.value.schema(), table_schema::<I>()] })
    }

    fn is_required(&self) -> bool {
        true
    }
}

/// A table of tables that the user names, such as `[layers.NAME]`. Each has the keys `I`.
pub(crate) struct Entries<I, const IS_REQUIRED: bool>(PhantomData<I>);

pub(crate) type OptionalEntries<I> = Entries<I, false>;
pub(crate) type RequiredEntries<I> = Entries<I, true>;

impl<I, const IS_REQUIRED: bool> Entries<I, IS_REQUIRED> {
    pub fn new() -> Self {
        Entries(PhantomData)
    }
}

impl<I: Keys, const IS_REQUIRED: bool> Form for Entries<I, IS_REQUIRED> {
    fn schema(&self) -> Json {
        json!({ "type": "object", "additionalProperties": table_schema::<I>() })
    }

    fn is_required(&self) -> bool {
        IS_REQUIRED
    }
}

/// The JSON Schema of a table with the keys `T`.
pub(crate) fn table_schema<T: Keys>() -> Json {
    schema_of_keys(&T::all(), T::shorthand())
}

fn schema_of_keys(keys: &[Declaration], shorthand: Option<&str>) -> Json {
    let mut properties = Map::new();
    let mut required = Vec::new();
    for key in keys {
        let mut property = key.form.schema();
        property["description"] = json!(key.description);
        let earlier = properties.insert(key.name.to_owned(), property);
        assert!(earlier.is_none(), "`{}` is declared twice for one table", key.name);
        if key.form.is_required() {
            required.push(key.name);
        }
    }

    let mut table = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        table["required"] = json!(required);
    }
    table["additionalProperties"] = json!(false);

    // A lone value cannot stand for a table that needs another key too.
    if let Some(key) = keys.iter().find(|key| Some(key.name) == shorthand)
        && required.iter().all(|name| *name == key.name)
    {
        return json!({ "anyOf": [key.form.schema(), table] });
    }
    table
}
