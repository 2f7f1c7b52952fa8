//! Declares structs of optional arguments.

/// A `#[non_exhaustive]` struct with `Default`, `new`, and a builder method per field. The method of an
/// `Option<T>` field takes a `T`, and that of a `Spatial` or `Padding` field whatever converts to it.
macro_rules! options {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$doc:meta])* $field:ident: $type:tt $(<$inner:ty>)? = $default:expr),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $field: $type $(<$inner>)?,)*
        }

        impl Default for $name {
            fn default() -> $name {
                $name { $($field: $default),* }
            }
        }

        impl $name {
            /// The defaults.
            pub fn new() -> $name {
                $name::default()
            }

            $(options!(@setter $(#[$doc])* $field: $type $(<$inner>)?);)*
        }
    };
    (@setter $(#[$doc:meta])* $field:ident: Option<$inner:ty>) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $field: $inner) -> Self {
            self.$field = Some($field);
            self
        }
    };
    (@setter $(#[$doc:meta])* $field:ident: Spatial<$inner:ty>) => {
        options!(@converting $(#[$doc])* $field: Spatial<$inner>);
    };
    (@setter $(#[$doc:meta])* $field:ident: Padding) => {
        options!(@converting $(#[$doc])* $field: Padding);
    };
    (@converting $(#[$doc:meta])* $field:ident: $type:ty) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $field: impl Into<$type>) -> Self {
            self.$field = $field.into();
            self
        }
    };
    (@setter $(#[$doc:meta])* $field:ident: $type:ty) => {
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field;
            self
        }
    };
}
