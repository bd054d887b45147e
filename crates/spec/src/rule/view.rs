//! How a stored field becomes what its accessor returns.

use std::time::Duration;

use super::Written;

pub(crate) trait View<'a, Seen> {
    fn view(&'a self) -> Seen;
}

/// Writes one conversion a line: `[generics] stored => seen: |field| expression;`.
macro_rules! views {
    ($([$($generics:tt)*] $stored:ty => $seen:ty: |$field:ident| $body:expr;)*) => {$(
        impl<'a, $($generics)*> View<'a, $seen> for $stored {
            fn view(&'a self) -> $seen {
                let $field = self;
                $body
            }
        }
    )*};
}

views! {
    [T: Copy] T => T: |field| *field;
    [T] T => &'a T: |field| field;
    [T] Option<T> => Option<&'a T>: |field| field.as_ref();
    [T] Vec<T> => &'a [T]: |field| field;
    [T] Option<Vec<T>> => &'a [T]: |field| field.as_deref().unwrap_or_default();
    [] String => &'a str: |field| field;
    [] Option<String> => Option<&'a str>: |field| field.as_deref();
    [] Option<bool> => bool: |field| field.unwrap_or(false);
    [] u64 => Duration: |ms| Duration::from_millis(*ms);
    [] Option<u64> => Option<Duration>: |ms| ms.map(Duration::from_millis);
    [T] Written<T> => &'a [T]: |field| match field {
        Written::One(one) => std::slice::from_ref(one),
        Written::Many(many) => many,
    };
}
